"""Listen on an address, and serve until SIGTERM or Ctrl-C."""

import ipaddress
import socket
import threading

import uvicorn

from fewclip.runtime import FewclipError, LiveBundle
from fewclip.serve.app import build_app
from fewclip.serve.settings import Say, ServerSettings

_SHORT_TOKEN = 12  # characters; nothing slows a guesser down
_MAKE_TOKEN = "openssl rand -hex 16 > token.txt"


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """The listening socket. An address that other machines can reach needs a token."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise FewclipError(f"the host {host!r} is not known", "give an address, such as 127.0.0.1") from error
    family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 first, which every client has
    if token is None and not ipaddress.ip_address(address[0]).is_loopback:
        raise FewclipError(
            f"anyone who can reach {host} could teach this bundle, or empty it",
            f"make a token with `{_MAKE_TOKEN}`, and give it with --token-file",
        )
    try:
        listener = socket.create_server(address, family=family, backlog=1024)
    except OSError as error:
        raise FewclipError(
            f"cannot listen on {host}, port {port} ({error.strerror})", "choose another --port or --host"
        ) from error
    # Connections inherit it. Without it an answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    """Where a listening socket is reached."""
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def serve(
    bundle: LiveBundle, listener: socket.socket, settings: ServerSettings, stop: threading.Event, say: Say
) -> None:
    """Answer until `stop` is set. Then take no new request, and finish those that were accepted."""
    app = build_app(bundle, settings, say)
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_level="warning", access_log=False, proxy_headers=False
    )
    server = uvicorn.Server(config)
    if settings.token and len(settings.token) < _SHORT_TOKEN:
        say(f"warning: a token this short can be guessed; make one with `{_MAKE_TOKEN}`")

    async def stop_if_asked() -> None:  # uvicorn hears signals itself, but not one from before it started
        server.should_exit |= stop.is_set()

    config.callback_notify, config.timeout_notify = stop_if_asked, 0
    server.run([listener])
