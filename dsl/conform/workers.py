"""Runs tasks in other processes. Faulty generated code can crash or hang one, which must cost only its own task."""

import gc
import multiprocessing
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

import torch

from dslc.backends import BACKENDS, register
from dslc.backends.base import Backend

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

TASK_SECONDS = 900


@dataclass(frozen=True)
class Crash:
    message: str


def run_tasks(
    function: Callable[[_Task], _Result], tasks: Iterable[_Task], jobs: int
) -> Iterator[tuple[_Task, _Result | Crash]]:
    """Each task with its result, as they finish. With 0 jobs they run in this process."""
    if jobs == 0:
        yield from ((task, function(task)) for task in tasks)
        return
    workers = [_Worker() for _ in range(jobs)]
    idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
    for worker in workers:
        idle.put(worker)

    def run(task: _Task) -> tuple[_Task, Any]:
        worker = idle.get()
        try:
            return task, worker.call(function, task)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(jobs)
    try:
        yield from (future.result() for future in as_completed([threads.submit(run, task) for task in tasks]))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.stop()


class _Worker:
    def __init__(self) -> None:
        self._running: tuple[BaseProcess, Connection] | None = None

    def call(self, function: Callable[[Any], Any], task: object) -> Any:
        process, connection = self._running = self._running or _start()
        try:
            connection.send((function, task))
            if not connection.poll(TASK_SECONDS):
                self.stop()
                return Crash(f"it did not finish in {TASK_SECONDS} s")
            result, healthy = connection.recv()
        except (EOFError, OSError):
            self.stop()
            return Crash(f"its process ended with the status {process.exitcode}")
        if not healthy:
            self.stop()
        return result

    def stop(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running[0].kill()
            running[0].join()


def _start() -> tuple[BaseProcess, Connection]:
    # A fork server imports torch once for all workers, and unlike this process never touches CUDA.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["dslc.conform"])
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, list(BACKENDS.values())), daemon=True)
    process.start()
    theirs.close()
    return process, ours


def _serve(connection: Connection, backends: list[Backend]) -> None:
    torch.set_num_threads(1)
    gc.set_threshold(100_000)  # a compile makes many small objects and little garbage
    for backend in backends:
        register(backend)
    try:
        while True:
            function, task = connection.recv()
            connection.send((function(task), _cuda_works()))
    except (EOFError, KeyboardInterrupt):
        return


def _cuda_works() -> bool:
    """An illegal access leaves a process's CUDA context unusable."""
    try:
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True
