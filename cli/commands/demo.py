"""The command that serves the demo."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewclip.base.errors import needs
from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Threads, option, path_option
from fewclip.cli.services import read_secret


def demo(
    source: options.Source,
    patch_encoder: Annotated[Path | None, path_option("DIR", "A tower for defects and objects.")] = None,
    host: Annotated[str, option("H", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None,
        Option(metavar="N", min=1, max=65535, help="The port.  [default: the first free one from 7860]"),
    ] = None,
    password_file: Annotated[Path | None, path_option("FILE", "Ask visitors for its first line.")] = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Teach and try a classifier, an inspector or a detector in the browser."""
    from fewclip.runtime import Encoder, load
    from fewclip.runtime.kinds import is_bundle

    password = read_secret(password_file, "password") if password_file else None
    encoder, bundle = Encoder(source, device, threads), source if is_bundle(source) else None
    kind = load(bundle, encoder).KIND if bundle else "classifier"
    patches = Encoder(patch_encoder, device, threads) if patch_encoder else None
    with needs("demo"):
        from fewclip.demo.server import serve
        from fewclip.demo.work.values import Source

        def ready(url: str) -> None:
            terminal.show(f"The demo is at {url} (Ctrl+C stops it)")

        serve(Source(encoder, bundle, kind, patches), host, port, password, ready)
