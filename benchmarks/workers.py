"""Measures that each have a process of their own, because a CUDA fault spoils its whole process.

They all load side by side, and are then timed one at a time.
"""

import multiprocessing
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection

from benchmarks.common import Row, failure

Measure = Callable[[], list[Row]]
Prepare = Callable[[], Measure]


def _work(names: Sequence[str], prepare: Prepare, parent: Connection) -> None:
    """Sends no rows when it is ready to be timed, waits for its turn, and sends its rows."""
    try:
        measure = prepare()
        parent.send([])
        parent.recv()
        parent.send(measure())
    except Exception as error:
        parent.send([failure(name, error) for name in names])


class _Worker:
    def __init__(self, names: Sequence[str], prepare: Prepare) -> None:
        context = multiprocessing.get_context("spawn")
        self.names = names
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_work, args=(names, prepare, theirs))
        self.process.start()
        theirs.close()

    def receive(self) -> list[Row]:
        try:
            rows: list[Row] = self.pipe.recv()
        except EOFError:
            self.process.join()
            return [failure(name, f"its process ended with status {self.process.exitcode}") for name in self.names]
        return rows

    def take_turn(self) -> list[Row]:
        self.pipe.send(None)
        rows = self.receive()
        self.process.join()
        return rows


def run(jobs: Mapping[tuple[str, ...], Prepare]) -> list[Row]:
    """Each job is keyed by the names of the rows that it gives, and must be fit to pickle."""
    workers = [_Worker(names, prepare) for names, prepare in jobs.items()]
    failures = [worker.receive() for worker in workers]
    return [row for worker, failed in zip(workers, failures, strict=True) for row in failed or worker.take_turn()]
