"""Apply the runtime's folder rules to a folder that lies on the visitor's own machine."""

import os
import tempfile
from pathlib import Path, PurePosixPath

from fewclip.demo.limits import MAX_LISTED
from fewclip.runtime import FewclipError, labelled_images


def sort_listing(starts: dict[str, bytes], scratch: Path) -> dict[str, str]:
    """The label of each file that is a class's photo. `starts` has each file's first bytes, by its path.

    The rules read names and first bytes alone, so they run on a stand-in that holds no more than those.
    """
    if not 0 < len(starts) <= MAX_LISTED:
        raise FewclipError(f"that folder holds {len(starts):,} files", f"choose one with 1 to {MAX_LISTED:,}")
    with tempfile.TemporaryDirectory(dir=scratch) as temporary:
        top, names = Path(temporary).resolve(), dict[object, str]()
        try:
            for name, start in starts.items():
                path = top.joinpath(*PurePosixPath(name).parts)
                if top not in path.resolve().parents or ".." in path.parts:
                    raise FewclipError(f"{name} lies outside the chosen folder", "rename it")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(start)
                names[path] = name
            paths, labels = labelled_images(next(top.iterdir()))
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise FewclipError(
                f"that folder cannot be listed ({reason})", "add its photos by class"
            ) from error
        except FewclipError as error:  # the visitor knows the folder by its own name
            raise FewclipError(str(error).replace(f"{top}{os.sep}", "")) from error
    return {names[path]: label for path, label in zip(paths, labels, strict=True)}
