"""The command that serves the demo."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewclip.base.errors import FewclipError, needs
from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Threads


def _read_password(path: Path) -> str:
    try:
        password = path.read_text("utf-8-sig").partition("\n")[0].strip()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8")
        raise FewclipError(
            f"{path} cannot be read ({reason})", "give a text file with the password"
        ) from error
    if not password:
        raise FewclipError(f"{path} starts with an empty line", "write the password on its first line")
    return password


def demo(
    source: options.Source,
    host: Annotated[str, Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None,
        Option(metavar="N", min=1, max=65535, help="The port.  [default: the first free one from 7860]"),
    ] = None,
    password_file: Annotated[
        Path | None, options.path_option(name="FILE", meaning="Ask visitors for the password in this file.")
    ] = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Teach, try and understand a classifier or an inspector in the browser."""
    from fewclip.demo.server import serve
    from fewclip.demo.work.source import Source
    from fewclip.runtime import Encoder
    from fewclip.runtime.encoder import towers_of
    from fewclip.runtime.opening import is_bundle

    password = _read_password(password_file) if password_file else None
    encoder = Encoder(source, device, threads)
    manifest = towers_of(encoder).manifest
    bundle = source if is_bundle(source) else None
    shared = Source(encoder, bundle, manifest.slim, inspects=manifest.kind == "inspector")
    with needs("demo"):
        serve(
            shared, host, port, password, lambda url: terminal.show(f"The demo is at {url} (Ctrl+C stops it)")
        )
