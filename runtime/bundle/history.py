"""The versions that a bundle has kept. `folder_store` sets each one aside as it writes the next."""

from dataclasses import dataclass, field
from pathlib import Path

from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.bundle.bundle import read_any_state
from fewclip.runtime.bundle.folder_store import earlier_states


@dataclass(frozen=True)
class Version:
    """A state that a bundle was saved in."""

    version: str
    time: str | None  # of its last change: ISO 8601, in UTC
    changes: tuple[str, ...]  # since the version before
    examples: int
    state: Path = field(repr=False)  # the folder that holds it


def versions(folder: Path) -> list[Version]:
    """The oldest first, and the present one last."""
    headers = {}
    for place in earlier_states(folder):
        try:
            headers[place] = read_any_state(place).header
        except FewclipError as error:
            warn(f"passed over: {error.problem}")
    headers[folder] = read_any_state(folder).header
    found: dict[str, Version] = {}
    seen: set[str] = set()
    for path, header in headers.items():
        last = header["journal"][-1]
        news = [edit["summary"] for edit in header["journal"] if edit["version"] not in seen]
        seen.update(edit["version"] for edit in header["journal"])
        same = found.pop(last["version"], None)  # a save that was cut short, or that changed nothing
        changes, count = same.changes if same else tuple(news), len(header["examples"]["id"])
        found[last["version"]] = Version(last["version"], last["time"], changes, count, path)
    return list(found.values())


def find_version(folder: Path, version: str | None) -> Version:
    """The one whose name starts so or, with none, the one before the present."""
    kept = versions(folder)
    matches = (
        kept[-2:-1] if version is None else [v for v in kept if version and v.version.startswith(version)]
    )
    if len(matches) != 1:
        wanted = "earlier version" if version is None else f"single version {version!r}"
        raise FewclipError(f"{folder} has no {wanted}", "`fewclip history` lists those that it has kept")
    return matches[0]
