"""Where answers go: a broker's URL, taken apart. No message here shows the URL, which may hold a password."""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from fewclip.runtime import FewclipError

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_FORM = "write it as mqtt://HOST/TOPIC or mqtts://USER@HOST:PORT/TOPIC"
_NOT_IN_A_TOPIC = re.compile(r"[+#\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_LONGEST_TOPIC = 1000


@dataclass(frozen=True)
class Broker:
    """A broker, the way to log in to it, and the topic for answers."""

    host: str
    port: int
    topic: str
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None

    def __str__(self) -> str:
        return f"the MQTT broker at {self.host}, port {self.port}"

    @property
    def availability(self) -> str:
        """The topic that holds "online" or "offline"."""
        return f"{self.topic}/availability"

    def below(self, *levels: str) -> str:
        """A topic under the answers'. What a topic's level cannot hold is percent-encoded."""
        escaped = (re.sub(f"[/%]|{_NOT_IN_A_TOPIC.pattern}", lambda c: quote(c[0], ""), x) for x in levels)
        return "/".join([self.topic, *escaped])


def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """It trusts this authority, or else the system's."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise FewclipError(
            f"{ca_file} cannot be read as a certificate ({error.strerror})", "give a PEM file"
        ) from error


def find_broker(url: str, name: str, password: str | None = None, ca_file: Path | None = None) -> Broker:
    """Without a topic in the URL, it is fewclip/`name`. `password` and `ca_file` come from their flags."""
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname, parts.port
    except ValueError:
        raise FewclipError("the MQTT URL has a bad host or port", _FORM) from None
    if parts.scheme not in _PORTS or not host:
        raise FewclipError("the MQTT URL does not start with mqtt:// or mqtts:// and a host", _FORM)
    if "@" in parts.path + parts.query + parts.fragment:  # a password with a slash would become the topic
        raise FewclipError("the MQTT URL has an @ after its host", "use --mqtt-password-file, or write %40")
    topic = unquote(parts.path).strip("/") or f"fewclip/{_NOT_IN_A_TOPIC.sub('_', name)}"
    if "#" in url or "?" in url or _NOT_IN_A_TOPIC.search(topic) or topic[0] == "$":
        raise FewclipError(
            "the MQTT topic has a +, # or ?, a control character or a leading $", "name one plain topic"
        )
    if len(topic) > _LONGEST_TOPIC:
        raise FewclipError(f"the MQTT topic is past {_LONGEST_TOPIC:,} characters", "shorten it")
    if parts.password and password:
        raise FewclipError("there is a password in the MQTT URL and in a file", "give only the file")
    password = password or (parts.password and unquote(parts.password)) or None
    if password and not parts.username:
        raise FewclipError("there is an MQTT password but no user", "name the user: mqtt://USER@HOST")
    if ca_file and parts.scheme == "mqtt":
        raise FewclipError("there is a certificate, but mqtt:// is not encrypted", "write mqtts://")
    user = unquote(parts.username) if parts.username else None
    tls = tls_context(ca_file) if parts.scheme == "mqtts" else None
    return Broker(host, port or _PORTS[parts.scheme], topic, user, password, tls)
