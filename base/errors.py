"""The exceptions and the warning that every part of fewclip uses."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class FewclipError(Exception):
    """An expected failure, in one line: the `problem` (what came, what was expected), then the `remedy`."""

    def __init__(self, problem: object = "", remedy: str = "") -> None:
        super().__init__(f"{problem}; {remedy}" if remedy else problem)
        self.problem, self.remedy = str(problem), remedy


class Cancelled(FewclipError):
    """A progress callback returned False. Nothing was changed."""


class FewclipWarning(UserWarning):
    """The work went on, but its result may not be what was meant. `setting` names the setting it is about."""

    setting: str | None = None


def warn(message: str, setting: str | None = None) -> None:
    """Raise a `FewclipWarning`."""
    warning = FewclipWarning(message)
    warning.setting = setting
    warnings.warn(warning, stacklevel=3)


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Turn a missing optional dependency into one line that says what to install."""
    try:
        yield
    except ImportError as error:
        raise FewclipError(
            f'this needs the "{extra}" extra ({first_line(error)})',
            f'in the fewclip checkout, run: pip install ".[{extra}]"',
        ) from error
