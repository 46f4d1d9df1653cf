"""Run a `Watch` inside the test's process."""

import threading

import pytest

from fewclip.runtime import LiveBundle
from fewclip.serve.settings import WatchSettings
from fewclip.serve.watch import Outlet, Watch
from tests.serve.servers import PATIENCE


class Ears(Outlet):
    def __init__(self):
        self.available = []

    def on_available(self, available):
        self.available.append(available)


def watch_of(bundle, source, say=pytest.fail, **settings):
    return Watch(LiveBundle(bundle, threads=1, say=say), str(source), WatchSettings(**settings), say)


def records_of(bundle, source, say=pytest.fail, stop=None, outlet=None, **settings):
    watch = watch_of(bundle, source, say, **settings)
    watch.outlets += [outlet] if outlet else []
    deadline = threading.Timer(PATIENCE, (stop := stop or threading.Event()).set)  # a failing test ends
    deadline.daemon = True
    deadline.start()
    return watch.records(stop)
