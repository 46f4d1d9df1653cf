"""Hold one changing model with its encoder: take turns to change it, load it and save it."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from fewclip.base.errors import FewclipError
from fewclip.base.forks import Lock
from fewclip.runtime.bundle import archive, bundle, folder_store
from fewclip.runtime.bundle.bundle import Stored
from fewclip.runtime.bundle.manifest import Manifest, read_manifest
from fewclip.runtime.encoder.encoder import Encoder, PathLike, encoder_around, towers_of
from fewclip.runtime.encoder.towers import Towers


class Storable(Protocol):
    """An immutable model that a bundle can hold."""

    def stored(self) -> Stored: ...


F = TypeVar("F", bound=Storable)
#: Makes the model from its towers and what it stored. It is a plain function, so that it can be pickled.
Restore = Callable[[Towers, Stored], F]


class Keeper(Generic[F]):
    """A change holds `changing`, builds a new model and assigns `fitted`. Readers need no lock."""

    def __init__(self, encoder: Encoder, fitted: F, restore: Restore[F]) -> None:
        self.encoder, self.fitted, self._restore = encoder, fitted, restore
        self.origins: dict[Path, str] = {}  # the revision at which each bundle was last loaded or saved
        self.changing = Lock()

    @property
    def towers(self) -> Towers:
        return towers_of(self.encoder)

    def __copy__(self) -> "Keeper[F]":
        """From here on each has its own history, so neither can save over the other's examples."""
        other = Keeper(self.encoder, self.fitted, self._restore)
        other.origins = dict(self.origins)
        return other

    def __deepcopy__(self, _: object) -> "Keeper[F]":
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        with self.changing:
            return _unpickle, (self.encoder, self.fitted.stored(), self._restore, dict(self.origins))

    def save(self, path: PathLike, slim: bool, force: bool) -> None:
        """Write a bundle. Replacing examples or changes that this keeper has not seen takes `force`."""
        place = Path(path).resolve()
        with self.changing:
            stored, seen = self.fitted.stored(), self.origins.get(place)
            towers = self.towers.slimmed(stored.graph) if slim else self.towers
            self.origins[place] = bundle.save_bundle(Path(path), towers, stored, force, seen)
            if slim and towers.files.parent.resolve() == place:  # it has just lost its other files
                self.encoder = encoder_around(towers, place, towers.device, towers.threads)


def _unpickle(encoder: Encoder, stored: Stored, restore: Restore[F], origins: dict[Path, str]) -> Keeper[F]:
    keeper = Keeper(encoder, restore(towers_of(encoder), stored), restore)
    keeper.origins = origins
    return keeper


def read_stored(path: PathLike, towers: Towers, restore: Restore[F], kind: str = "classifier") -> F:
    """The model in a bundle, or in its state file alone, on towers that are open already."""

    def read(manifest: Manifest) -> Stored:
        bundle.check_kind(folder, manifest, kind)
        return bundle.read_state(folder, manifest)

    if Path(path).is_file() and not archive.is_archive(Path(path)):
        stored = bundle.read_lone_state(Path(path))
        if stored.kind != kind:
            raise FewclipError(f"{path} is the state of another kind of bundle", f"give a {kind}'s")
    else:
        folder = archive.folder_of(Path(path))
        stored = bundle.read_current(folder, read)
    bundle.check_suits(towers, stored, Path(path))
    with bundle.reading(Path(path)):
        return restore(towers, stored)


def load_keeper(
    path: PathLike,
    restore: Restore[F],
    encoder: Encoder | PathLike | None,
    device: str,
    threads: int | None,
    kind: str = "classifier",
) -> Keeper[F]:
    """Open a bundle, with its own encoder or any other of the same embedding space."""
    given = encoder if encoder is None or isinstance(encoder, Encoder) else Encoder(encoder, device, threads)
    folder = archive.folder_of(Path(path))

    def read(manifest: Manifest) -> Keeper[F]:
        bundle.check_kind(folder, manifest, kind)
        chosen = given or encoder_around(
            Towers(folder, manifest, device, threads), Path(path), device, threads
        )
        stored = bundle.read_state(folder, manifest)
        bundle.check_suits(towers_of(chosen), stored, folder)
        with bundle.reading(bundle.state_path(folder, manifest)):
            keeper = Keeper(chosen, restore(towers_of(chosen), stored), restore)
        keeper.origins[Path(path).resolve()] = str(manifest.state)
        return keeper

    return bundle.read_current(folder, read)


@contextlib.contextmanager
def edit_keeper(
    path: PathLike, restore: Restore[F], device: str, threads: int | None, kind: str = "classifier"
) -> Iterator[Keeper[F]]:
    """Load, change and save a bundle while other writers wait. An exception saves nothing."""
    if archive.is_archive(Path(path)):
        raise FewclipError(f"{path} is a zip file, which cannot be changed in place", "unzip it first")
    # Checked before the lock, which would leave a file in any folder.
    bundle.check_kind(Path(path), read_manifest(Path(path)), kind)
    with folder_store.locked(Path(path)):
        keeper = load_keeper(path, restore, None, device, threads, kind)
        loaded, place = keeper.fitted, Path(path).absolute()  # the block may change the directory
        yield keeper
        if keeper.fitted is not loaded:
            keeper.save(place, slim=False, force=False)
