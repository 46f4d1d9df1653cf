"""Slow work in a thread of its own, so that teaching and trying go on meanwhile."""

import contextvars
import threading
import traceback
from collections.abc import Callable
from typing import Any

from fewclip.runtime import Cancelled, FewclipError


class Job:
    """The page asks how far it is. However it ends, `running` turns False, so no button stays disabled.

    Jobs that share a `turn` run one at a time, over all visitors.
    """

    def __init__(self, about: Any, run: Callable[["Job"], Any], turn: threading.Lock) -> None:
        self.about, self.running = about, True
        self.share: float | None = None  # of the work done; None while it waits for its turn
        self.result: Any = None
        self.problem: str | None = None
        self.cancel = threading.Event()
        context = contextvars.copy_context()  # so that its warnings reach the same visitor
        threading.Thread(target=context.run, args=(self._run, run, turn), daemon=True).start()

    def progress(self, _stage: str, done: int, total: int) -> None:
        """The runtime's callback."""
        if self.cancel.is_set():
            raise Cancelled("cancelled", "nothing was changed")
        self.share = done / max(total, 1)

    def _run(self, run: Callable[["Job"], Any], turn: threading.Lock) -> None:
        try:
            while not turn.acquire(timeout=0.2):
                if self.cancel.is_set():
                    raise Cancelled("cancelled", "nothing was changed")
            try:
                self.progress("", 0, 1)
                self.result = run(self)
            finally:
                turn.release()
        except FewclipError as error:
            self.problem = str(error)
        except Exception:
            traceback.print_exc()
            self.problem = "it failed; the terminal that runs the demo says why"
        finally:
            self.running = False
