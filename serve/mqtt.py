"""Publish answers to an MQTT broker, in order, through its restarts and without ever holding up a frame."""

import json
import ssl
import threading
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from fewclip.runtime import FewclipError
from fewclip.serve.broker import Broker

BACKLOG = 10_000  # answers kept while the broker is away, at about 300 bytes each
PATIENCE = 10.0  # seconds for the broker to let us in at the start, and to take the last answers at the end
_KEEPALIVE = 10  # seconds; the broker sends the last will after 1.5 times this much silence
_LONGEST_RETRY = 5  # seconds between attempts to reconnect
_AT_ONCE = 20  # answers on their way; more would help only over a slow link


class Publisher:
    """A context manager that connects, or raises. `announcements` are retained, and sent at each connection.

    Answers go at QoS 1, from a thread and a queue of our own: when paho's queue is full it drops the newest.
    Availability goes at QoS 0, so that paho never sends a stale one again after a reconnection.
    """

    def __init__(
        self, broker: Broker, announcements: Mapping[str, object], retain: bool, say: Callable[[str], None]
    ) -> None:
        self._broker, self._announcements, self._retain, self._say = broker, announcements, retain, say
        self._name = f"the MQTT broker at {broker.host}, port {broker.port}"
        self._changed = threading.Condition()  # guards the state below; paho is never called under it
        self._waiting: deque[str] = deque(maxlen=BACKLOG)
        self._sending, self._acknowledged = 0, set[int]()
        self._latest: str | None = None
        self._connected = self._lost = self._closed = self._dropping = False
        self._available: bool | None = None  # not known until the source has been tried
        self._refusal: str | None = None
        self._announcing = threading.Lock()  # keeps "online" and "offline" in their order

        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.will_set(broker.availability, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, _LONGEST_RETRY)
        if broker.user:
            client.username_pw_set(broker.user, broker.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_publish, client.on_message = self._on_publish, self._on_availability

    def __enter__(self) -> "Publisher":
        try:
            self._client.connect(self._broker.host, self._broker.port, _KEEPALIVE)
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
        self._client.loop_start()
        with self._changed:
            self._changed.wait_for(lambda: self._connected or self._refusal, PATIENCE)
            refusal = None if self._connected else self._refusal or "it did not answer"
        if refusal:
            self._disconnect()
            raise FewclipError(
                f"{self._name} did not let fewclip in ({refusal})",
                "check the user, the password, and mqtt:// or mqtts://",
            )
        threading.Thread(target=self._send, name="fewclip-mqtt", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or self._sending), PATIENCE)
            unsent = len(self._waiting) + self._sending
        self.set_available(False)  # a broker sends no last will after a clean goodbye
        self._disconnect()
        if unsent:
            raise FewclipError(f"{unsent:,} of the answers did not reach {self._name}", "check that it runs")

    def _disconnect(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._client.disconnect()
        self._client.loop_stop()

    def publish(self, answer: Mapping[str, Any]) -> None:
        """Queue an answer. Past the backlog, the oldest is dropped."""
        with self._changed:
            if len(self._waiting) == self._waiting.maxlen and not self._dropping:
                self._say(f"warning: dropping the oldest of {BACKLOG:,} answers that wait for {self._name}")
                self._dropping = True
            self._latest = json.dumps(answer)
            self._waiting.append(self._latest)
            self._changed.notify_all()

    def set_available(self, available: bool | None = None) -> None:
        """Say whether frames are coming. With None, say the same again."""
        with self._announcing:
            self._available = self._available if available is None else available
            state = "online" if self._available else "offline"
            if self._available is not None:
                self._client.publish(self._broker.availability, state, retain=True)

    def _send(self) -> None:
        """paho itself sends again what a lost connection left unacknowledged."""
        while batch := self._next_batch():
            sent = {
                self._client.publish(self._broker.topic, a, qos=1, retain=self._retain).mid for a in batch
            }
            with self._changed:
                while not (self._closed or sent <= self._acknowledged):
                    self._changed.wait()
                self._sending = 0
                self._changed.notify_all()

    def _next_batch(self) -> list[str]:
        """Waits for answers and a connection. It is empty only at the end."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or (self._connected and self._waiting))
            self._sending = 0 if self._closed else min(_AT_ONCE, len(self._waiting))
            self._dropping &= len(self._waiting) > self._sending
            self._acknowledged.clear()
            return [self._waiting.popleft() for _ in range(self._sending)]

    def _on_connect(self, client: Client, _: object, __: object, reason: ReasonCode, ___: object) -> None:
        if not reason.is_failure:
            for topic, message in self._announcements.items():
                client.publish(topic, json.dumps(message), retain=True)
            client.subscribe(self._broker.availability)
            self.set_available()
        with self._changed:
            if reason.is_failure:
                if self._lost and self._refusal != str(reason):
                    self._say(f"warning: {self._name} does not let fewclip in ({reason})")
                self._refusal = str(reason)
            else:
                if self._lost:
                    self._say(f"{self._name} is back")
                if self._retain and self._latest and not (self._waiting or self._sending):
                    self._waiting.append(self._latest)  # a restarted broker may have forgotten it
                self._connected, self._lost, self._refusal = True, False, None
            self._changed.notify_all()

    def _on_disconnect(self, *_: object) -> None:
        with self._changed:
            if self._connected and not self._closed:
                self._say(f"warning: reconnecting: {self._name} has gone")
                self._lost = True
            self._connected, self._refusal = False, self._refusal or "it hung up"
            self._changed.notify_all()

    def _on_publish(self, _: Client, __: object, message_id: int, *___: object) -> None:
        with self._changed:
            self._acknowledged.add(message_id)
            self._changed.notify_all()

    def _on_availability(self, _: Client, __: object, message: MQTTMessage) -> None:
        """After a power cut, the broker may send the old connection's will when the new one is up already."""
        if message.payload == b"offline" and self._available and not message.retain:
            self.set_available()
