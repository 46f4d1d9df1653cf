"""`fewclip watch`."""

import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from fewclip.base.errors import needs
from fewclip.cli import options, services, terminal
from fewclip.cli.options import Bundle, Device, Threads

_WINDOW, _UNKNOWN_CAP, _KEPT_MB = 5, 100, 1000
_SOURCE = "A camera index, a video file, a stream URL, a folder that a camera fills, or - for stdin."
_SOURCE += " Give several as NAME=SOURCE."


def _flag(flag: str, meaning: str) -> Any:
    return Option(flag, help=meaning)


def _number(name: str, meaning: str, least: float = 1) -> Any:
    return Option(metavar=name, min=least, max=10**9, help=meaning)


def _path(name: str, meaning: str) -> Any:
    return options.path_option(name=name, meaning=meaning)


def _named(sources: list[str]) -> dict[str, str]:
    """Each source by its name, which is empty for a lone one without. A path may hold an = itself."""
    named = {}
    for text in sources:
        found = None if os.path.lexists(text) else re.fullmatch(r"(\w[\w .-]*)=(.+)", text, re.DOTALL)
        named[found[1] if found else ""] = found[2] if found else text
    if len(named) < len(sources) or (len(sources) > 1 and "" in named):
        raise BadParameter(
            "give each of several its own name, as in door=0 yard=rtsp://...", param_hint="SOURCE"
        )
    return named


def watch(
    bundle: Bundle,
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help=_SOURCE)],
    parts: Annotated[bool, _flag("--parts", "Print one line for each part that passes.")] = False,
    triggered: Annotated[bool, _flag("--triggered", "Answer a camera only when a trigger asks.")] = False,
    delay: Annotated[
        float | None, _number("SECONDS", "From a trigger until a frame may answer.  [default: one frame]", 0)
    ] = None,
    timeout: Annotated[float, _number("SECONDS", "From then until its answer is an error.", 0.01)] = 5,
    passing: Annotated[
        list[str] | None, Option("--pass", metavar="LABEL", help="A class that passes; all others fail.")
    ] = None,
    changes: Annotated[bool, _flag("--changes", "Print only when a smoothed answer changes.")] = False,
    smooth: Annotated[
        int | None, _number("N", f"A change needs most of N frames.  [default: {_WINDOW}]")
    ] = None,
    keep: Annotated[
        Path | None, _path("DIR", "Keep the newest failed or unknown frames, and draw them.")
    ] = None,
    keep_mb: Annotated[
        int | None, _number("MB", f"The disk budget of --keep.  [default: {_KEPT_MB}]")
    ] = None,
    save_unknown: Annotated[
        Path | None, _path("DIR", "Collect the first such frames, to teach from.")
    ] = None,
    max_unknown: Annotated[
        int | None, _number("N", f"The most to collect.  [default: {_UNKNOWN_CAP}]")
    ] = None,
    allow_blank: Annotated[bool, _flag("--allow-blank", "Answer blank frames too.")] = False,
    frozen: Annotated[float, _number("SECONDS", "A stream that repeats itself so long is frozen.", 0)] = 5,
    new_only: Annotated[
        bool, _flag("--new-only", "Pass over what a folder holds at its first watch.")
    ] = False,
    start_over: Annotated[
        bool, _flag("--start-over", "Forget the photos and parts of earlier runs.")
    ] = False,
    state: Annotated[Path | None, _path("DIR", "Where to keep what a restart needs.")] = None,
    ca_file: Annotated[Path | None, _path("FILE", "The authority of a camera's certificate.")] = None,
    modbus: Annotated[str | None, Option(metavar="[HOST:]PORT", help="Serve a PLC over Modbus TCP.")] = None,
    metrics: Annotated[str | None, Option(metavar="[HOST:]PORT", help="Serve Prometheus /metrics.")] = None,
    mqtt: Annotated[
        str | None, Option(metavar="URL", help="Publish each line to mqtt[s]://[USER@]HOST[:PORT][/TOPIC].")
    ] = None,
    mqtt_password_file: Annotated[Path | None, _path("FILE", "The MQTT user's password.")] = None,
    mqtt_ca_file: Annotated[Path | None, _path("FILE", "The authority of the broker's certificate.")] = None,
    home_assistant: Annotated[
        bool, _flag("--home-assistant", "Announce entities to Home Assistant.")
    ] = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Answer cameras, videos or folders: a JSON line a frame, or a part. A changed bundle is picked up."""
    for flag, value, needed, is_given in [
        ("--smooth", smooth, "--changes", changes),
        ("--keep-mb", keep_mb, "--keep", keep),
        ("--max-unknown", max_unknown, "--save-unknown", save_unknown),
        ("--mqtt-password-file", mqtt_password_file, "--mqtt", mqtt),
        ("--mqtt-ca-file", mqtt_ca_file, "--mqtt", mqtt),
        ("--home-assistant", home_assistant, "--mqtt", mqtt),
        ("--triggered", triggered, "--mqtt or --modbus", mqtt or modbus),
        ("--delay", delay, "--mqtt or --modbus", mqtt or modbus),
    ]:
        if value and not is_given:
            raise BadParameter(f"it works only with {needed}", param_hint=flag)
    if changes and (parts or triggered or modbus):
        raise BadParameter(
            "each part and each trigger gets its line, so leave it out", param_hint="--changes"
        )
    named = _named(sources)
    with services.stop_signal() as stop, ExitStack() as stack:
        from fewclip.runtime import LiveBundle
        from fewclip.serve.broker import find_broker, tls_context
        from fewclip.serve.saved_frames import SavedFrames
        from fewclip.serve.settings import WatchSettings, find_address
        from fewclip.serve.watch import Watch, run_all

        plc = None if modbus is None else find_address("Modbus", modbus)
        prometheus = None if metrics is None else find_address("metrics", metrics)
        password = services.read_secret(mqtt_password_file, "password") if mqtt_password_file else None
        broker = None if mqtt is None else find_broker(mqtt, bundle.absolute().name, password, mqtt_ca_file)
        if ca_file:
            tls_context(ca_file)  # FFmpeg would not say that it cannot read it
        live = LiveBundle(bundle, device=device, threads=threads, say=(say := terminal.note))
        saved = [SavedFrames(save_unknown, say, cap=max_unknown or _UNKNOWN_CAP)] if save_unknown else []
        saved += [SavedFrames(keep, say, budget=(keep_mb or _KEPT_MB) * 10**6)] if keep else []
        settings = WatchSettings(
            window=(smooth or _WINDOW) if changes else None,
            parts=parts,
            triggered=triggered or (bool(modbus) and not parts),
            delay=delay,
            timeout=timeout,
            passing=passing or (),
            saved=saved,
            allow_blank=allow_blank,
            frozen=frozen,
            new_only=new_only,
            start_over=start_over,
            state=state,
            ca_file=ca_file,
        )
        watches = [Watch(live, source, settings, say, name) for name, source in named.items()]
        with needs("serve"):
            if plc:
                from fewclip.serve.modbus import Station, serving

                stack.enter_context(serving(plc, list(map(Station, watches))))
            if prometheus:
                from fewclip.serve.metrics import serving_metrics

                stack.enter_context(serving_metrics(prometheus, watches))
            if broker:
                from fewclip.serve.mqtt import Publisher

                for watched in watches:
                    stack.enter_context(Publisher(broker, watched, home_assistant))
        run_all(watches, stop, terminal.show_json)
