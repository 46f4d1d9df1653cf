"""Publish a watcher's lines to an MQTT broker, in order, through either's restarts, and hear triggers."""

import json
import ssl
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from fewclip.runtime import FewclipError
from fewclip.runtime.streams.ledger import Ledger
from fewclip.serve.broker import Broker
from fewclip.serve.changes import Record
from fewclip.serve.home_assistant import discovery
from fewclip.serve.watch import Outlet, Watch

BACKLOG = 100 * 10**6  # bytes of lines that are kept on the disk while the broker is away
PATIENCE = 10.0  # seconds for the broker to let us in at the start, and to take the last lines at the end
RETRY = 5  # seconds between attempts to reconnect, at most, and to send what the broker has refused
_KEEPALIVE = 10  # seconds; the broker sends the last will after 1.5 times this much silence
_AT_ONCE = (
    20  # frames' lines on their way. A photo's or a part's goes alone, so that only it can be repeated.
)
_LONGEST_ID = 200
_HUNG_UP, _TOO_NEW = "it hung up", "Unsupported protocol version"
_Message = Sequence[Any]  # the topic, the text, and whether it is retained


def _caller_id(payload: bytes | bytearray) -> object:
    """The text itself, or the `id` of a JSON object."""
    text = payload.decode(errors="replace").strip()
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        if isinstance(found := json.loads(text)["id"], int | str) and len(str(found)) <= _LONGEST_ID:
            return found
    return text[:_LONGEST_ID]


class Publisher(Outlet):
    """A context manager that connects, or raises. With `retain`, each line is a state.

    Lines wait in a ledger until the broker has taken them. One thread sends everything, at QoS 1.
    """

    def __init__(
        self,
        broker: Broker,
        watch: Watch,
        state: Path,
        retain: bool,
        announce: bool,
        say: Callable[[str], None],
    ) -> None:
        self._broker, self._watch, self._retain, self._announce, self._say = (
            broker,
            watch,
            retain,
            announce,
            say,
        )
        self._name = f"the MQTT broker at {broker.host}, port {broker.port}"
        self._ledger = Ledger(
            state, f"{broker.host}:{broker.port}/{broker.topic}", f"the topic {broker.topic}"
        )
        self._changed = threading.Condition()  # guards the state below; paho is never called under it
        waiting: list[int] = self._ledger.keys()
        self._first, self._next = (waiting[0], waiting[-1] + 1) if waiting else (0, 0)  # the ledger's keys
        self._acknowledged: dict[int, ReasonCode] = {}
        self._connected = self._lost = self._closed = self._dropping = False
        self._refusal: str | None = None
        self._denied: set[str] = set()  # topics
        self._available: bool | None = None  # not known until the source has been tried
        self._told: bool | None = None
        self._online_from = 0  # "online" waits for the lines before this key
        self._regions: dict[str, None] = {}
        self._shape: object = None
        self._standing: dict[str, str] = {}  # by topic: what is retained, and said again at each connection
        self._unsaid: set[str] = set()
        self._clients: list[Client] = []
        self._last_word = watch.failure(FewclipError("watch has stopped", "start it again"))
        self._take_shape(watch.sample())

    def _new_client(self, protocol: MQTTProtocolVersion, will_topic: str, will: str) -> Client:
        """Its id stays the same, so that the broker ends an earlier connection before it lets this one in."""
        client_id = f"fewclip{xxhash.xxh3_64_hexdigest(f'{uuid.getnode()} {will_topic}'.encode())}"
        client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=protocol)
        client.will_set(will_topic, will, qos=1, retain=True)
        client.reconnect_delay_set(1, RETRY)
        if self._broker.user:
            client.username_pw_set(self._broker.user, self._broker.password)
        if self._broker.tls:
            client.tls_set_context(self._broker.tls)
        self._clients.append(client)
        return client

    def _start(self, client: Client) -> None:
        try:
            client.connect(self._broker.host, self._broker.port, _KEEPALIVE)
        except ssl.SSLCertVerificationError as error:
            raise FewclipError(
                f"{self._name} is not trusted ({error.verify_message})",
                "use the name on its certificate, and give its authority's with --mqtt-ca-file",
            ) from error
        except (OSError, UnicodeError) as error:  # a broker that has never worked is most likely mistyped
            cause = getattr(error, "strerror", None) or error
            raise FewclipError(
                f"cannot reach {self._name} ({cause})",
                "check that it runs, its port, and mqtt:// or mqtts://",
            ) from error
        client.loop_start()

    def _connect(self, protocol: MQTTProtocolVersion) -> str | None:
        """Why the broker has not let us in, or None."""
        self._refusal, client = None, self._new_client(protocol, self._broker.availability, "offline")
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_publish, client.on_message = self._on_publish, self._on_message
        self._start(client)
        with self._changed:
            self._changed.wait_for(lambda: self._connected or self._refusal, PATIENCE)
            refusal = None if self._connected else self._refusal or "it did not answer"
        if refusal:
            self._disconnect()
        return refusal

    def __enter__(self) -> "Publisher":
        try:
            refusal = self._connect(protocol := MQTTProtocolVersion.MQTTv5)
            if refusal in (_TOO_NEW, _HUNG_UP) and not (
                refusal := self._connect(MQTTProtocolVersion.MQTTv311)
            ):
                protocol = MQTTProtocolVersion.MQTTv311
                self._say(f"warning: {self._name} lacks MQTT 5, so it cannot say if it denies a topic")
            if refusal:
                raise FewclipError(
                    f"{self._name} did not let fewclip in ({refusal})",
                    "check the user, the password, and mqtt:// or mqtts://",
                )
            if self._retain and self._watch.source.is_live:  # the state needs a will of its own
                heir = self._new_client(protocol, self._broker.topic, json.dumps(self._last_word))
                heir.on_connect = lambda *_: self._say_again([self._broker.topic])
                self._start(heir)
        except FewclipError:
            self._disconnect()
            self._ledger.close()
            raise
        self._sender = threading.Thread(target=self._send, name="fewclip-mqtt", daemon=True)
        self._sender.start()
        return self

    def __exit__(self, *_: object) -> None:
        def is_done() -> bool:
            return self._first == self._next or self._broker.topic in self._denied

        if self._retain and self._watch.source.is_live:
            self.on_available(False)
            self.on_line(self._last_word)
        with self._changed:
            first = -1
            while first < (first := self._first) and not is_done():
                self._changed.wait_for(is_done, PATIENCE)
                if self._watch.source.is_live:  # only a file's end waits for as long as lines go out
                    break
            self.on_available(False)  # a broker sends no last will after a clean goodbye
            self._changed.wait_for(lambda: self._told is False or not self._connected, PATIENCE)
            self._closed = True
            self._changed.notify_all()
        self._sender.join()
        self._disconnect()
        self._ledger.close()
        if unsent := self._next - self._first:
            raise FewclipError(
                f"{unsent:,} of the answers did not reach {self._name}, and wait for the next start",
                "check that it runs, and lets this user write the topic",
            )

    def _disconnect(self) -> None:
        while self._clients:
            self._clients[-1].disconnect()
            self._clients.pop().loop_stop()

    def _take_shape(self, answer: Record) -> None:
        """A changed bundle may bring new regions and classes."""
        shape = list(answer.get("regions") or ()), list(answer.get("counts") or ())
        if "error" not in answer and shape != self._shape:
            self._shape, self._regions = shape, self._regions | dict.fromkeys(shape[0])
            if self._announce:
                found = {
                    topic: json.dumps(config) for topic, config in discovery(self._broker, answer).items()
                }
                self._standing |= found
                self._say_again(list(found))

    def _say_again(self, topics: Sequence[str]) -> None:
        with self._changed:
            self._unsaid |= set(topics) & self._standing.keys()
            self._changed.notify_all()

    def _queue(self, messages: list[_Message], is_alone: bool) -> None:
        """Past the backlog, the oldest lines are dropped."""
        with self._changed:
            entries: dict[int, object] = {self._next: [is_alone, messages]}
            if self._next - self._first > _AT_ONCE and self._ledger.size() > BACKLOG:
                if not self._dropping:
                    self._say(f"warning: dropping the oldest answers that wait for {self._name}")
                entries, self._first, self._dropping = entries | {self._first: None}, self._first + 1, True
            self._ledger.write(entries, synced=is_alone)
            self._next += 1
            self._changed.notify_all()

    def on_line(self, record: Record) -> None:
        """A region's topic gets its own answer, or the line's error."""
        with self._changed:
            self._take_shape(record)
        place = {key: record[key] for key in ("frame", "time", "id", "part", "version") if key in record}
        regions = dict.fromkeys(self._regions, record) if "error" in record else record.get("regions") or {}
        lines = {self._broker.below("regions", n): place | regions[n] for n in record.get("changed", regions)}
        messages = [
            (t, json.dumps(line), self._retain) for t, line in ({self._broker.topic: record} | lines).items()
        ]
        self._queue([*messages], "id" in record or "part" in record)

    def on_drift(self, causes: list[str], message: str) -> None:
        news = {"drift": bool(causes), "causes": causes, "message": message}
        self._queue([(self._broker.below("drift"), json.dumps(news), False)], is_alone=True)

    def on_available(self, available: bool) -> None:
        with self._changed:
            self._available, self._online_from = available, self._next
            self._changed.notify_all()

    def _to_tell(self) -> bool | None:
        """The availability, if the broker should hear of it now."""
        state = self._available and self._broker.topic not in self._denied
        return None if state == self._told or (state and self._first < self._online_from) else state

    def _send(self) -> None:
        def has_work() -> bool:
            return bool(self._first < self._next or self._unsaid or self._to_tell() is not None)

        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or (self._connected and has_work()))
                if self._closed:
                    return
                again = [
                    (topic, self._standing[topic], True) for topic in self._standing if topic in self._unsaid
                ]
                self._unsaid, state = set(), self._to_tell()
            self._deliver(again)
            if state is not None:
                self._deliver([(self._broker.availability, "online" if state else "offline", True)], state)
            self._send_lines()

    def _send_lines(self) -> None:
        with self._changed:
            rows = list(self._ledger.read(_AT_ONCE).items())
        rows = rows[:1] if any(is_alone for _, (is_alone, _) in rows) else rows
        messages = [message for _, (_, of_line) in rows for message in of_line]
        if not (rows and self._deliver(messages)):
            return
        with self._changed:
            if self._broker.topic in self._denied and any(m[0] == self._broker.topic for m in messages):
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._closed or self._to_tell() is not None, RETRY)
                return
            self._standing |= {topic: text for topic, text, retain in messages if retain}
            self._ledger.write({key: None for key, _ in rows}, synced=False)
            self._first = max(self._first, rows[-1][0] + 1)
            self._dropping &= self._first < self._next
            self._changed.notify_all()

    def _deliver(self, messages: Sequence[_Message], tells: bool | None = None) -> bool:
        """Wait for the broker's word on each. paho itself sends again what a lost connection left open."""
        sent = {
            self._clients[0].publish(topic, text, 1, retain).mid: topic for topic, text, retain in messages
        }
        with self._changed:
            self._changed.wait_for(lambda: self._closed or sent.keys() <= self._acknowledged.keys())
            if not sent.keys() <= self._acknowledged.keys():
                return False
            for message_id, topic in sent.items():
                if not (reason := self._acknowledged.pop(message_id)).is_failure:
                    self._denied.discard(topic)
                elif topic not in self._denied:
                    self._denied.add(topic)
                    self._say(f"warning: {self._name} refuses the topic {topic} ({reason})")
            self._told = self._told if tells is None else tells
            self._changed.notify_all()
        return True

    def _on_connect(self, client: Client, _: object, __: object, reason: ReasonCode, ___: object) -> None:
        if not reason.is_failure:
            client.subscribe([(self._broker.availability, 0), (self._broker.below("trigger"), 1)])
        with self._changed:
            if reason.is_failure:
                if self._lost and self._refusal != str(reason):
                    self._say(f"warning: {self._name} does not let fewclip in ({reason})")
                self._refusal = str(reason)
            else:
                if self._lost:
                    self._say(f"{self._name} is back")
                self._connected, self._lost, self._refusal = True, False, None
                self._told, self._online_from = None, self._next
                self._say_again(list(self._standing))  # a restarted broker may have forgotten them
            self._changed.notify_all()

    def _on_disconnect(self, *_: object) -> None:
        with self._changed:
            if self._connected and not self._closed:
                self._say(f"warning: reconnecting: {self._name} has gone")
                self._lost = True
            self._connected, self._refusal = False, self._refusal or _HUNG_UP
            self._changed.notify_all()

    def _on_publish(self, _: Client, __: object, message_id: int, reason: ReasonCode, ___: object) -> None:
        with self._changed:
            self._acknowledged[message_id] = reason
            self._changed.notify_all()

    def _on_message(self, _: Client, __: object, message: MQTTMessage) -> None:
        """What is retained is from before this connection: an old trigger asks for nothing."""
        if message.retain:
            return
        if message.topic != self._broker.availability:
            self._watch.ask(_caller_id(message.payload))
        elif message.payload == b"offline" and self._told:  # the late will of a run that lost its power
            with self._changed:
                self._told = None
                self._changed.notify_all()
