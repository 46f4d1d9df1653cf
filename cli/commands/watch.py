"""`fewclip watch`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from fewclip.base.errors import needs
from fewclip.cli import options, services, terminal
from fewclip.cli.options import Bundle, Device, Threads

_WINDOW, _UNKNOWN_CAP = 5, 100
_SOURCE = "A camera index, a video file, a stream URL, a folder that a camera fills, or - for stdin."


def _check_needed(value: object, flag: str, needed: object, needed_flag: str) -> None:
    if value and not needed:
        raise BadParameter(f"it works only with {needed_flag}", param_hint=flag)


def watch(
    bundle: Bundle,
    source: Annotated[str, Argument(metavar="SOURCE", help=_SOURCE)],
    changes: Annotated[
        bool, Option("--changes", help="Print only when the smoothed label changes, or a part fails.")
    ] = False,
    smooth: Annotated[
        int | None,
        Option(metavar="N", min=1, help=f"A change needs most of the last N frames.  [default: {_WINDOW}]"),
    ] = None,
    save_unknown: Annotated[
        Path | None, options.path_option(name="DIR", meaning="Keep the frames printed as unknown, or failed.")
    ] = None,
    max_unknown: Annotated[
        int | None, Option(metavar="N", min=1, help=f"The most frames in DIR.  [default: {_UNKNOWN_CAP}]")
    ] = None,
    new_only: Annotated[bool, Option("--new-only", help="Pass over what a folder holds already.")] = False,
    mqtt: Annotated[
        str | None, Option(metavar="URL", help="Publish each line to mqtt[s]://[USER@]HOST[:PORT][/TOPIC].")
    ] = None,
    mqtt_password_file: Annotated[
        Path | None, options.path_option(name="FILE", meaning="The MQTT user's password.")
    ] = None,
    mqtt_ca_file: Annotated[
        Path | None, options.path_option(name="FILE", meaning="The authority of the broker's certificate.")
    ] = None,
    home_assistant: Annotated[
        bool, Option("--home-assistant", help="Announce entities by Home Assistant's MQTT discovery.")
    ] = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Answer a camera, a video, a stream or a folder, a JSON line a frame. A changed bundle is picked up."""
    _check_needed(smooth, "--smooth", changes, "--changes")
    _check_needed(max_unknown, "--max-unknown", save_unknown, "--save-unknown")
    _check_needed(mqtt_password_file, "--mqtt-password-file", mqtt, "--mqtt")
    _check_needed(mqtt_ca_file, "--mqtt-ca-file", mqtt, "--mqtt")
    _check_needed(home_assistant, "--home-assistant", mqtt, "--mqtt")
    with services.stop_signal() as stop, ExitStack() as stack:
        from fewclip.runtime import LiveBundle
        from fewclip.serve.watch import Settings, Watch

        broker, publisher = None, None
        if mqtt is not None:
            with needs("serve"):
                from fewclip.serve.broker import find_broker
                from fewclip.serve.home_assistant import discovery
                from fewclip.serve.mqtt import Publisher

            password = services.read_secret(mqtt_password_file, "password") if mqtt_password_file else None
            broker = find_broker(mqtt, bundle.absolute().name, password, mqtt_ca_file)
        window = (smooth or _WINDOW) if changes else None
        settings = Settings(window, save_unknown, max_unknown or _UNKNOWN_CAP, new_only)
        live = LiveBundle(bundle, device=device, threads=threads, say=terminal.note)
        watched = Watch(live, source, settings, terminal.note)
        if broker:
            announcements = discovery(broker, watched.inspects) if home_assistant else {}
            publisher = stack.enter_context(Publisher(broker, announcements, changes, terminal.note))
        for record in watched.records(stop, publisher.set_available if publisher else lambda _: None):
            if publisher:
                publisher.publish(record)
            terminal.show_json(record)
