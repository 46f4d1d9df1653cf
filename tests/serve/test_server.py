"""`fewclip serve` as a process: stopped politely, and killed."""

import itertools
import json
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from fewclip.runtime import Classifier
from fewclip.runtime.bundle import folder_store
from tests.conftest import picture
from tests.serve.servers import encoded, serving, until
from tests.serve.test_guards import RED, headers_alone, holds

pytestmark = pytest.mark.slow


def refuses_connections(client):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", client.base_url.port)) != 0


def test_sigterm_finishes_what_was_accepted(bundle):
    with (
        serving(bundle) as (process, client),
        ThreadPoolExecutor(1) as pool,
        headers_alone(client, len(RED)) as uploading,
    ):
        with folder_store.locked(bundle):
            taught = pool.submit(client.post, "/examples?label=red", content=RED)
            until(lambda: holds(client, "examples", 1) and holds(client, "predict", 1))
            process.terminate()
            until(lambda: refuses_connections(client))
        uploading.send(RED)
        assert json.load(uploading.getresponse())["label"] == "red"
        assert taught.result().json()["ids"] == [Classifier.load(bundle).examples[-1].id]
        assert (process.wait(), process.stderr.read()) == (0, "")


def teach_until_killed(bundle, number, rng):
    """The ids that three callers were given before SIGKILL, which comes at a random moment."""
    acknowledged, seeds = [], itertools.count()

    def teach(client):
        with suppress(httpx.TransportError):
            for seed in seeds:
                photo = encoded(picture("red", [7, number, seed]))
                acknowledged.extend(client.post("/examples?label=red", content=photo).json()["ids"])

    with ThreadPoolExecutor(3) as pool, serving(bundle) as (process, client):
        callers = [pool.submit(teach, client) for _ in range(3)]
        until(lambda: len(acknowledged) >= 3)
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        for caller in callers:
            caller.result()
    return acknowledged


def test_no_acknowledged_example_is_lost_under_kills(bundle):
    acknowledged, rng = set(), random.Random(0)
    for number in range(3):
        acknowledged.update(teach_until_killed(bundle, number, rng))
        assert acknowledged <= {example.id for example in Classifier.load(bundle).examples}
