import copy

import pytest

from fewclip.runtime import Inspector
from tests.parts import SIZE, good_parts


@pytest.fixture(scope="session")
def _fitted(tiny):
    return Inspector(tiny, size=SIZE).fit(good_parts(24))


@pytest.fixture
def inspector(_fitted):
    """Fitted on the good parts 0 to 23. A test may change it."""
    return copy.copy(_fitted)
