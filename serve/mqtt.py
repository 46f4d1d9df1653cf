"""Publish a watcher's lines to an MQTT broker, in order, through either's restarts, and hear triggers."""

import json
import queue
import ssl
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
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
from fewclip.serve.settings import Say
from fewclip.serve.watch import STOPPED, Outlet, Watch

BACKLOG = 100 * 10**6  # bytes of lines that are kept on the disk while the broker is away
PATIENCE = 10.0  # seconds for the broker to let us in at the start, and to take the last lines at the end
RETRY = 5  # seconds between attempts to reconnect, at most, and to send what the broker has refused
_KEEPALIVE = 10  # seconds; the broker sends the last will after 1.5 times this much silence
_AT_ONCE = 20  # frames' lines on their way; a photo's or a part's goes alone, so only it can be repeated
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


def _refusal(reason: ReasonCode) -> str:
    return str(reason) if reason.is_failure else ""


class _Connection:
    """The broker has let it in, or it raises. paho connects again after each loss, and calls `on_connect`.

    If the connection breaks, the broker retains the `will`, which is a topic and its text.
    """

    def __init__(
        self, broker: Broker, will: tuple[str, str], on_connect: Callable[[Client], None], say: Say
    ) -> None:
        self._broker, self._will, self._on_connect, self._say = broker, will, on_connect, say
        self._troubles: set[str] = set()  # since it was last let in
        self._acknowledged = queue.SimpleQueue[tuple[int, ReasonCode] | None]()
        refusal = self._connect(MQTTProtocolVersion.MQTTv5)
        if refusal in (_TOO_NEW, _HUNG_UP) and not (refusal := self._connect(MQTTProtocolVersion.MQTTv311)):
            say(f"warning: {broker} lacks MQTT 5, so it cannot say if it denies a topic")
        if refusal:
            raise FewclipError(
                f"{broker} did not let fewclip in ({refusal})",
                "check the user, the password, and mqtt:// or mqtts://",
            )

    def _connect(self, protocol: MQTTProtocolVersion) -> str:
        """Why the broker has not let us in, if it has not."""
        broker, self._first_word = self._broker, Future[str]()
        # The id stays the same, so that the broker ends an earlier connection before it lets this one in.
        client_id = f"fewclip{xxhash.xxh3_64_hexdigest(f'{uuid.getnode()} {self._will[0]}'.encode())}"
        self.client = client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=protocol)
        client.will_set(*self._will, qos=1, retain=True)
        client.reconnect_delay_set(1, RETRY)
        client.username_pw_set(broker.user, broker.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        client.on_connect = lambda _, __, ___, reason, *____: self._hear(_refusal(reason))
        client.on_disconnect = lambda *_: self._hear(_HUNG_UP)
        client.on_publish = lambda _, __, number, reason, *___: self._acknowledged.put((number, reason))
        try:
            client.connect(broker.host, broker.port, _KEEPALIVE)
        except ssl.SSLCertVerificationError as error:
            raise FewclipError(
                f"{broker} is not trusted ({error.verify_message})",
                "use the name on its certificate, and give its authority's with --mqtt-ca-file",
            ) from error
        except (OSError, UnicodeError) as error:  # a broker that has never worked is most likely mistyped
            cause = getattr(error, "strerror", None) or error
            raise FewclipError(
                f"cannot reach {broker} ({cause})", "check that it runs, its port, and mqtt:// or mqtts://"
            ) from error
        client.loop_start()
        has_answered = wait([self._first_word], PATIENCE).done
        if refusal := self._first_word.result() if has_answered else "it did not answer":
            self._disconnect()
        return refusal

    def _hear(self, trouble: str) -> None:
        """Each attempt's outcome, and each loss. A trouble is said once, however often it recurs."""
        if not trouble:
            self._on_connect(self.client)
        if not self._first_word.done():
            self._first_word.set_result(trouble)
        elif not trouble:
            self._say(f"{self._broker} is back")
        elif not self._first_word.result() and trouble not in self._troubles:
            self._say(f"warning: reconnecting to {self._broker} ({trouble})")
        self._troubles = self._troubles | {trouble} if trouble else set()

    def deliver(self, messages: Sequence[_Message]) -> dict[str, ReasonCode]:
        """The broker's word on each topic, or nothing once this is closed. paho resends after a loss."""
        sent = {self.client.publish(topic, text, 1, retain).mid: topic for topic, text, retain in messages}
        reasons = {}
        while sent:
            if (word := self._acknowledged.get()) is None:
                return {}
            reasons[sent.pop(word[0])] = word[1]
        return reasons

    def _disconnect(self) -> None:
        self.client.on_connect = self.client.on_disconnect = None
        self.client.disconnect()
        self.client.loop_stop()

    def close(self) -> None:
        """After this clean goodbye, the broker sends no will."""
        self._disconnect()
        self._acknowledged.put(None)


class Publisher(Outlet):
    """A context manager that connects, or raises. A named source has a topic below the broker's.

    Lines wait in a ledger until the broker has taken them. One thread sends everything, at QoS 1.
    """

    def __init__(self, broker: Broker, watch: Watch, announce: bool) -> None:
        self._broker = broker = replace(broker, topic=broker.below(watch.name)) if watch.name else broker
        self._watch, self._announce, self._say = watch, announce, watch.say
        self._retain = bool(watch.settings.window)  # where only changes are printed, each line is a state
        self._last_word = watch.failure(STOPPED) if self._retain and watch.source.is_live else None
        subject = f"{broker.host}:{broker.port}/{broker.topic}"
        self._ledger = Ledger(watch.settings.state_folder, subject, f"the topic {broker.topic}")
        self._changed = threading.Condition()  # guards the state below; paho is never called under it
        waiting: list[int] = self._ledger.keys()
        self._first, self._next = (waiting[0], waiting[-1] + 1) if waiting else (0, 0)  # the ledger's keys
        self._closed = self._dropping = False
        self._denied: set[str] = set()  # topics
        self._available: bool | None = None  # not known until the source has been tried
        self._online_from = 0  # "online" waits for the lines before this key
        self._standing: dict[str, str] = {}  # by topic: what the broker should retain
        self._told: dict[str, str] = {}  # what it is known to
        self._shape: tuple[list[str], list[str]] | None = None  # the answers' regions and counts
        self._take_shape(watch.sample())
        watch.outlets.append(self)

    def __enter__(self) -> "Publisher":
        broker = self._broker
        with ExitStack() as stack:
            stack.callback(self._ledger.close)
            if self._last_word:  # a connection has only one will, and the state needs its own
                will = broker.topic, json.dumps(self._last_word)
                stack.callback(_Connection(broker, will, lambda _: self._forget(), say=lambda _: None).close)
            will = broker.availability, "offline"
            self._connection = _Connection(broker, will, self._on_connect, self._say)
            (sender := threading.Thread(target=self._send, name="fewclip-mqtt", daemon=True)).start()
            stack.callback(sender.join)
            stack.callback(self._connection.close)
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        def is_done() -> bool:
            return self._first == self._next or self._broker.topic in self._denied

        if self._last_word:
            self.on_available(False)
            self.on_line(self._last_word)
        with self._changed:
            first = -1
            while first < (first := self._first) and not is_done():
                self._changed.wait_for(is_done, PATIENCE)
                if self._watch.source.is_live:  # only a file's end waits for as long as lines go out
                    break
            self.on_available(False)
            if self._connection.client.is_connected():
                self._changed.wait_for(lambda: not self._untold(), PATIENCE)
            self._closed = True
            self._changed.notify_all()
        self._close()
        if unsent := self._next - self._first:
            raise FewclipError(
                f"{unsent:,} of the answers did not reach {self._broker}, and wait for the next start",
                "check that it runs, and lets this user write the topic",
            )

    def _take_shape(self, answer: Record) -> None:
        """A changed bundle may bring new regions and classes."""
        shape = list(answer.get("regions") or ()), list(answer.get("counts") or ())
        if self._announce and shape != self._shape:
            with self._changed:
                self._standing |= {t: json.dumps(c) for t, c in discovery(self._broker, answer).items()}
        self._shape = shape

    def _queue(self, messages: list[_Message], is_alone: bool) -> None:
        """Past the backlog, the oldest lines are dropped."""
        with self._changed:
            entries: dict[int, object] = {self._next: [is_alone, messages]}
            if self._next - self._first > _AT_ONCE and self._ledger.size() > BACKLOG:
                if not self._dropping:
                    self._say(f"warning: dropping the oldest answers that wait for {self._broker}")
                entries, self._first, self._dropping = entries | {self._first: None}, self._first + 1, True
            self._ledger.write(entries, synced=is_alone)
            self._next += 1
            self._changed.notify_all()

    def on_line(self, record: Record) -> None:
        """A region's topic gets its answer, or the line's error. It has no will, so it retains nothing."""
        if "error" in record:
            regions = dict.fromkeys(self._shape[0] if self._shape else (), record)
        else:
            regions = record.get("regions") or {}
            self._take_shape(record)
        place = {key: record[key] for key in ("frame", "time", "id", "part", "version") if key in record}
        messages: list[_Message] = [(self._broker.topic, json.dumps(record), self._retain)]
        for name in record.get("changed", regions):
            messages.append((self._broker.below("regions", name), json.dumps(place | regions[name]), False))
        self._queue(messages, is_alone="id" in record or "part" in record)

    def on_drift(self, causes: list[str], message: str) -> None:
        news = {"drift": bool(causes), "causes": causes, "message": message}
        self._queue([(self._broker.below("drift"), json.dumps(news), False)], is_alone=True)

    def on_available(self, available: bool) -> None:
        with self._changed:
            self._available, self._online_from = available, self._next
            self._changed.notify_all()

    def _untold(self) -> list[_Message]:
        """What the broker should retain by now, and may not."""
        wanted = dict(self._standing)
        if self._available is False or self._broker.topic in self._denied:
            wanted[self._broker.availability] = "offline"
        elif self._available and self._first >= self._online_from:
            wanted[self._broker.availability] = "online"
        return [(topic, text, True) for topic, text in wanted.items() if self._told.get(topic) != text]

    def _send(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._untold() or self._first < self._next)
                if self._closed:
                    return
                told, untold = self._told, self._untold()  # after a reconnection, this `told` counts no more
                rows = {} if untold else self._ledger.read(_AT_ONCE)
            keys = list(rows)[: 1 if any(is_alone for is_alone, _ in rows.values()) else None]
            messages = untold or [message for key in keys for message in rows[key][1]]
            if not (reasons := self._connection.deliver(messages)):
                return
            with self._changed:
                self._note_denials(reasons)
                retained = {topic: text for topic, text, retain in messages if retain}
                if keys and self._broker.topic in self._denied & reasons.keys():
                    self._changed.wait_for(lambda: self._closed or self._untold(), RETRY)
                    continue
                told |= retained
                if keys:
                    self._standing |= retained
                    self._ledger.write(dict.fromkeys(keys), synced=False)
                    self._first = max(self._first, keys[-1] + 1)
                    self._dropping &= self._first < self._next

    def _note_denials(self, reasons: dict[str, ReasonCode]) -> None:
        for topic, reason in reasons.items():
            if not reason.is_failure:
                self._denied.discard(topic)
            elif topic not in self._denied:
                self._denied.add(topic)
                self._say(f"warning: {self._broker} refuses the topic {topic} ({reason})")
        self._changed.notify_all()

    def _forget(self) -> None:
        """The broker has restarted or has sent a will, so it is told again all that it should retain."""
        with self._changed:
            self._told, self._online_from = {}, self._next
            self._changed.notify_all()

    def _on_connect(self, client: Client) -> None:
        client.on_message = self._on_message
        client.subscribe([(self._broker.availability, 0), (self._broker.below("trigger"), 1)])
        self._forget()

    def _on_message(self, _: Client, __: object, message: MQTTMessage) -> None:
        """What is retained is from before this connection: an old trigger asks for nothing."""
        if message.retain:
            return
        if message.topic != self._broker.availability:
            self._watch.ask(_caller_id(message.payload))
        elif message.payload == b"offline" and self._available and self._told.get(message.topic) == "online":
            self._forget()  # the late will of a run that lost its power
