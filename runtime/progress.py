"""Tell a caller how far a long job has come, and let it cancel."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fewclip.base.errors import Cancelled, FewclipError

T = TypeVar("T")
#: Hears the stage, the work done and the whole of it. Returning False cancels.
Progress = Callable[[str, int, int], object]


def ticker(progress: Progress | None, stage: str, total: int) -> Callable[[int], None]:
    """A function that adds its argument to the work done, and reports it."""
    done = 0

    def tick(step: int) -> None:
        nonlocal done
        done += step
        if progress and progress(stage, done, total) is False:
            raise Cancelled(f"cancelled while {stage}", "nothing was changed")

    tick(0)
    return tick


def tracked(
    results: Iterable[T | FewclipError], progress: Progress | None, stage: str, total: int
) -> Iterator[T]:
    """Each result, which counts as done when the next is asked for. The first error is raised."""
    tick = ticker(progress, stage, total)
    for result in results:
        if isinstance(result, FewclipError):
            raise result
        yield result
        tick(1)
