"""Measures that each have a process of their own, because a CUDA fault spoils its whole process.

They all prepare side by side, and are then timed one at a time. None ends before all are done, since a process that
gives up its GPU would disturb the one that is being timed.
"""

import contextlib
import multiprocessing
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection

from benchmarks.common import Row, attempt, failure

Measures = Mapping[str, Callable[[], Row]]
Prepare = Callable[[], Measures]


def _work(prepare: Prepare, parent: Connection) -> None:
    """Says whether it is ready, and then answers each workload's name with its row."""
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            measures = prepare()
        except Exception as error:
            traceback.print_exc()
            parent.send(f"{type(error).__name__}: {error}")
            return
        parent.send(None)
        while True:
            name = parent.recv()
            parent.send(attempt(name, measures[name]))


class Worker:
    def __init__(self, prepare: Prepare) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(prepare, theirs))
        self._process.start()
        theirs.close()
        self._start = time.monotonic()
        self._failure: str | None = None

    def _death(self) -> str:
        self._process.join()
        return f"its process ended with status {self._process.exitcode}"

    def await_ready(self, label: str, limit_s: float | None = None) -> None:
        """Gives the worker up once it has taken `limit_s` from its start."""
        if self._pipe.poll(None if limit_s is None else max(0, self._start + limit_s - time.monotonic())):
            try:
                self._failure = self._pipe.recv()
            except (EOFError, ConnectionError):
                self._failure = self._death()
        else:
            self._process.kill()
            self._failure = f"it was not ready within {limit_s} s"
        print(f"{label}: {self._failure or 'ready'}, by {time.monotonic() - self._start:.0f} s", file=sys.stderr)

    def measure(self, name: str) -> Row:
        if self._failure is None:
            try:
                self._pipe.send(name)
                row: Row = self._pipe.recv()
                return row
            except (EOFError, ConnectionError):
                self._failure = self._death()
        return failure(name, self._failure)

    def dismiss(self) -> None:
        self._pipe.close()

    def join(self) -> None:
        self._process.join()


@contextlib.contextmanager
def started(jobs: Mapping[str, Prepare]) -> Iterator[dict[str, Worker]]:
    """Each job must be fit to pickle."""
    workers = {key: Worker(prepare) for key, prepare in jobs.items()}
    try:
        yield workers
    finally:
        for worker in workers.values():
            worker.dismiss()
        for worker in workers.values():
            worker.join()
