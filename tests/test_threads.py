"""Several threads on one session, and the end of the process."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotgraph as hg
from samples import TABLE, dense, dense_model, rows
from support import make_model, node, relative_error, run_python

THREADS = 6


def in_threads(work):
    start = threading.Barrier(THREADS)

    def together(index):
        start.wait()
        work(index)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(together, range(THREADS)))


def test_threads_share_a_session_from_its_first_run(runtime):
    session = hg.load(dense_model(), device=runtime)

    def work(index):
        for turn in range(30):
            x = rows(1 + 40 * (turn % 5), seed=100 * index + turn)
            feeds = {"x": runtime.tensor(x) if index % 2 else x}
            results = session.bind(feeds).outputs if turn % 7 == 0 else session.run(feeds)
            assert relative_error(results["y"], dense(x)) < 1e-6

    in_threads(work)


def test_threads_load_and_close_on_one_runtime(runtime):
    def work(index):
        for _ in range(5):
            with hg.load(dense_model(), device=runtime) as session:
                for _ in range(3):
                    assert relative_error(session.run({"x": rows(3, index)})["y"], dense(rows(3, index))) < 1e-6
            runtime.trim()

    in_threads(work)


def test_a_bad_token_fails_only_its_own_run(embedding_session):
    def work(index):
        feeds = {"ids": np.full((1, 9), 999 if index == 0 else index), "mask": np.ones((1, 9), np.int64)}
        for _ in range(40):
            if index == 0:
                with pytest.raises(hg.InputError, match="999"):
                    embedding_session.run(feeds)
            else:
                assert_array_equal(embedding_session.run(feeds)["y"], TABLE[feeds["ids"]])

    in_threads(work)


@pytest.mark.parametrize("closed", ["session", "runtime"])
def test_closing_under_running_threads_gives_right_results_or_an_error(own_runtime, closed):
    session = hg.load(dense_model(), device=own_runtime)
    x, want = rows(2000), dense(rows(2000))

    def run_until_closed(index):
        for turn in range(1_000_000):
            if index == 0 and turn == 5:
                (session if closed == "session" else own_runtime).close()
            assert relative_error(session.run({"x": x})["y"], want) < 1e-6

    def work(index):
        with pytest.raises(hg.Error, match="closed"):
            run_until_closed(index)

    in_threads(work)


def test_the_process_exits_quietly_with_work_under_way(device):
    script = f"""
import sys, threading
sys.path.insert(0, {str(Path(__file__).parent)!r})
import hotgraph as hg
from samples import dense_model, rows

session = hg.load(dense_model(), device={device!r})
shared = session.runtime.tensor(hg.DeviceRuntime({device!r}).tensor(rows(3)))
bound, capsule = session.bind({{"x": shared}}), shared.__dlpack__()
running = threading.Event()

def serve():
    x = rows(500)
    while True:
        session.run({{"x": x}})
        running.set()

threading.Thread(target=serve, daemon=True).start()
running.wait()
bound.run()
"""
    done = run_python("-c", script)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_bad_index_is_raised_in_the_thread_that_gave_it(runtime):
    nodes = [node("NonZero", "ids", "places"), node("Gather", "table ids", "rows")]
    nodes += [node("Gather", "rows places", "picked")]
    model = make_model(nodes, {"ids": np.arange(3)}, "picked", {"table": TABLE})
    session = hg.load(model.SerializeToString(), device=runtime)

    def work(index):
        for _ in range(40):
            if index % 2:
                with pytest.raises(hg.InputError, match=f"index {1000 + index} "):
                    session.run({"ids": np.array([0, 1000 + index, 1])})
            else:
                assert_array_equal(session.run({"ids": np.array([2, 0, 1])})["picked"], TABLE[None, [2, 1]])

    in_threads(work)
