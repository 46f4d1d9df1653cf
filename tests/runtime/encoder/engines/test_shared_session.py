from concurrent.futures import ThreadPoolExecutor

from fewclip.runtime.encoder.engines.shared_session import SharedSession


def lone_call(shared):
    with shared.threads_for_call() as threads:
        return threads


def test_all_callers_get_the_one_session():
    opened = []
    shared = SharedSession(lambda threads: opened.append(threads) or object(), 4)

    def session(long_run):
        with shared.use(long_run) as session:
            return session

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(session, [True, False] * 8))) == 1
    assert opened == [4]


def test_calls_at_once_share_the_threads_and_a_lone_one_gets_all_again():
    shared = SharedSession(str, 4)
    with shared.threads_for_call() as first, shared.threads_for_call() as second:
        assert (first, second, lone_call(shared)) == (4, 2, 1)
    assert lone_call(shared) == 4


def test_a_long_run_gives_each_call_one_thread():
    shared = SharedSession(str, 4)
    with shared.use(long_run=True):
        assert lone_call(shared) == 1
    assert lone_call(shared) == 4
