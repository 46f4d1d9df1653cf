"""Serve the demo: on this machine alone unless told otherwise, and with nothing sent elsewhere."""

import contextlib
import ipaddress
import os
import signal
import socket
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from secrets import compare_digest
from typing import Annotated, Any

from fewclip.demo.work.feedback import route_warnings
from fewclip.demo.work.uploads import MAX_UPLOAD_MB
from fewclip.demo.work.values import Source
from fewclip.demo.work.visitors import Visitors
from fewclip.runtime import FewclipError, FewclipWarning

_SWEEP_SECONDS = 60


def check_host(host: str, password: str | None) -> bool:
    """Whether only this machine can reach `host`. If others can, and there is no password, warn."""
    try:
        found = socket.getaddrinfo(host, None)
    except (OSError, UnicodeError) as error:
        raise FewclipError(f"the host {host!r} is not known", "give an address, such as 127.0.0.1") from error
    local = all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)
    if not local and password is None:
        warnings.warn(
            f"anyone who can reach {host} can use the demo, and read or save over the bundle that it was "
            "started on; set a password with --password-file",
            FewclipWarning,
            stacklevel=2,
        )
    return local


def _set_environment(host: str, scratch: Path) -> None:
    """Gradio reads dozens of variables, some as it is imported, and they can share, report or serve files."""
    for name in [name for name in os.environ if name.startswith("GRADIO_") or name in ("SYSTEM", "SPACE_ID")]:
        del os.environ[name]
    os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=str(scratch / "gradio"))
    os.environ["no_proxy"] = f"localhost,{host}"  # Gradio calls itself as it starts


def _ask_for_no_user_name(app: Any) -> None:
    """Gradio's sign-in form refuses an empty name as it does a wrong password, and the demo has no names."""
    from fastapi import Form
    from fastapi.security import OAuth2PasswordRequestForm

    def form(password: Annotated[str, Form()] = "") -> OAuth2PasswordRequestForm:
        return OAuth2PasswordRequestForm(username="visitor", password=password)

    app.dependency_overrides[OAuth2PasswordRequestForm] = form


def _launch(visitors: Visitors, host: str, port: int | None, password: str | None, scratch: Path) -> Any:
    local = check_host(host, password)
    _set_environment(host, scratch)
    import gradio as gr
    from starlette.middleware import Middleware
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    from fewclip.demo import app

    route_warnings()
    # A web page can point its own name at 127.0.0.1, and would then be let in as this machine.
    names = ["localhost", "127.0.0.1", host] if local and ":" not in host else ["*"]
    theme = gr.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["monospace"])
    blocks = app.build(visitors)
    try:
        blocks.launch(
            server_name=f"[{host}]" if ":" in host else host,
            server_port=port,
            auth=(lambda _, given: compare_digest(given.encode(), password.encode())) if password else None,
            auth_message="Type the demo's password. The user name may stay empty.",
            share=False,
            ssr_mode=False,
            mcp_server=False,
            run_history=False,
            enable_monitoring=False,
            footer_links=[],
            max_file_size=MAX_UPLOAD_MB * 2**20,
            allowed_paths=[str(scratch / "downloads")],
            theme=theme.set(body_text_color_subdued="*neutral_600"),  # the default is too faint to read
            css_paths=app.PAGE / "page.css",
            app_kwargs={"middleware": [Middleware(TrustedHostMiddleware, allowed_hosts=names)]},
            quiet=True,
            prevent_thread_lock=True,
        )
    except OSError as error:
        raise FewclipError(
            f"cannot listen on {host}, port {port or '7860 or the next 99'}",
            "choose another --port or --host",
        ) from error
    _ask_for_no_user_name(blocks.app)
    return blocks


def serve(
    source: Source, host: str, port: int | None, password: str | None, ready: Callable[[str], None]
) -> None:
    """Run until Ctrl+C or SIGTERM, and leave no file behind. `ready` hears the page's address."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="fewclip-demo-", ignore_cleanup_errors=True) as scratch:
        visitors = Visitors(source, Path(scratch))
        blocks = _launch(visitors, host, port, password, Path(scratch))
        with contextlib.suppress(KeyboardInterrupt):
            ready(blocks.local_url)
            while True:
                time.sleep(_SWEEP_SECONDS)
                visitors.sweep(time.monotonic())
        blocks.close(verbose=False)
