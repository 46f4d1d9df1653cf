import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fewclip.runtime.encoder.engines.shared_session import PATIENCE, SharedSession


class Calls:
    """Its sessions are their numbers of threads."""

    def __init__(self, cores):
        self.opened, self._running = [], set()
        self.shared = SharedSession(self._open, cores)

    def _open(self, threads):
        assert not self._running, "two sessions would be in memory"
        self.opened.append(threads)
        return threads

    def one(self, seconds=0.0):
        self.shared.note_call()
        with self.shared.use() as session:
            self._running.add(threading.get_ident())
            time.sleep(seconds)
            self._running.remove(threading.get_ident())
            return session

    def together(self, callers):
        with ThreadPoolExecutor(callers) as pool:
            return list(pool.map(self.one, [0.003] * 8 * PATIENCE))


def test_a_crowd_gets_a_core_each_and_a_lone_caller_gets_all_again():
    calls = Calls(cores=2)
    assert calls.together(4)[-1] == 1
    alone = [calls.one() for _ in range(PATIENCE)]
    assert (alone[0], alone[-1], calls.opened) == (1, 2, [2, 1, 2])


@pytest.mark.parametrize(("cores", "callers"), [(4, 3), (1, 4)])
def test_too_few_callers_to_fill_the_cores_change_nothing(cores, callers):
    calls = Calls(cores)
    calls.together(callers)
    assert calls.opened == [cores]


def test_a_long_runs_own_calls_are_no_crowd():
    calls = Calls(cores=2)
    with calls.shared.use(long_run=True):
        calls.together(2)
    assert (calls.one(), calls.opened) == (2, [1, 2])
