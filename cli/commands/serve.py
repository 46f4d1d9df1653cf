"""The commands that serve a model: to programs, and to a browser."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewclip.base.errors import needs
from fewclip.cli import options, services, terminal
from fewclip.cli.options import Bundle, Device, Threads


def serve(
    bundle: Bundle,
    host: Annotated[
        str, Option(metavar="H", help="The address to listen on. Any but this machine's own needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="The port; 0 takes a free one.")] = 8000,
    token_file: Annotated[
        Path | None, options.path_option(name="FILE", meaning="Ask callers for the token in this file.")
    ] = None,
    max_body: Annotated[int, Option(metavar="MB", min=1, max=2000, help="The largest request.")] = 32,
    max_pixels: Annotated[
        int, Option(metavar="MP", min=1, help="The most megapixels in a request, and being decoded at once.")
    ] = 64,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Answer and learn over HTTP. A changed bundle is picked up."""
    with services.stop_signal() as stop:
        from fewclip.runtime import LiveBundle
        from fewclip.runtime.encoder.engines.sessions import allowed_cpus
        from fewclip.serve.settings import ServerSettings

        with needs("serve"):
            import python_multipart  # noqa: F401 (Starlette would miss it only at the first form)

            from fewclip.serve import server

        token = services.read_secret(token_file, "token") if token_file else None
        with server.listen(host, port, token) as listener:
            live = LiveBundle(bundle, device=device, threads=threads, say=terminal.note)
            workers = threads or allowed_cpus()
            settings = ServerSettings(host, token, max_body * 10**6, max_pixels * 2**20, workers)
            terminal.show(f"Serving {bundle} at {server.url_of(listener)} (Ctrl+C stops it)")
            server.serve(live, listener, settings, stop, terminal.note)


def demo(
    source: options.Source,
    patch_encoder: Annotated[
        Path | None, options.path_option("DIR", "A tower for defects and objects.")
    ] = None,
    host: Annotated[str, options.option("H", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None,
        Option(metavar="N", min=1, max=65535, help="The port.  [default: the first free one from 7860]"),
    ] = None,
    password_file: Annotated[
        Path | None, options.path_option("FILE", "Ask visitors for its first line.")
    ] = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Teach and try a classifier, an inspector or a detector in the browser."""
    from fewclip.runtime import Encoder, load
    from fewclip.runtime.kinds import is_bundle

    password = services.read_secret(password_file, "password") if password_file else None
    encoder, bundle = Encoder(source, device, threads), source if is_bundle(source) else None
    kind = load(bundle, encoder).KIND if bundle else "classifier"
    patches = Encoder(patch_encoder, device, threads) if patch_encoder else None
    with needs("demo"):
        from fewclip.demo.server import serve as serve_demo
        from fewclip.demo.work.values import Source

        def ready(url: str) -> None:
            terminal.show(f"The demo is at {url} (Ctrl+C stops it)")

        serve_demo(Source(encoder, bundle, kind, patches), host, port, password, ready)
