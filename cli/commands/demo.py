"""The command that serves the demo."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewclip.base.errors import needs
from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Threads
from fewclip.cli.services import read_secret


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
    from fewclip.runtime import Encoder, load
    from fewclip.runtime.kinds import is_bundle

    password = read_secret(password_file, "password") if password_file else None
    encoder = Encoder(source, device, threads)
    facts = (load(source, encoder) if is_bundle(source) else encoder).describe()
    bundle = source if is_bundle(source) else None
    shared = Source(encoder, bundle, facts["slim"], inspects=facts["kind"] == "inspector")
    with needs("demo"):
        serve(
            shared, host, port, password, lambda url: terminal.show(f"The demo is at {url} (Ctrl+C stops it)")
        )
