"""Decide from its headers alone whether a request may go on: where it comes from, and its token."""

import ipaddress
from secrets import compare_digest
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

#: What tells nothing about the bundle. A health check and a browser's address bar send no token.
_OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")
DOCS_FILES = "/docs/files"


def _names_this_machine(host: str, own_name: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in ("localhost", own_name.lower()) or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def check_request(path: str, headers: Headers, token: str | None, own_name: str) -> None:
    """Raise 401 or 403 unless the request may go on. `own_name` is the address as it was given."""
    host, origin = headers.get("host", own_name), headers.get("origin")
    # A page can point its own name at 127.0.0.1, and is then its own origin. It cannot know a token.
    if token is None and not _names_this_machine(host, own_name):
        raise HTTPException(
            403, f"the Host {host!r:.80} is not this machine; use 127.0.0.1, or serve with --token-file"
        )
    if origin is not None and origin.lower().partition("://")[2] != host.lower():
        raise HTTPException(
            403, f"the request comes from a web page at {origin!r:.80}; send it from a program instead"
        )
    if token is None or path in _OPEN_PATHS or path.startswith(f"{DOCS_FILES}/"):
        return
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not compare_digest(given.strip().encode("latin-1"), token.encode()):
        raise HTTPException(
            401,
            f"the token is {'wrong' if given else 'missing'}; send the header Authorization: Bearer TOKEN",
            {"WWW-Authenticate": "Bearer"},
        )
