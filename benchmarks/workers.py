"""Worker processes. All compile at once; then each row is timed, alone, by the process that compiled it."""

import multiprocessing
import os
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from benchmarks import measure
from benchmarks.workloads.base import ROOT

_Result = TypeVar("_Result")


def _configure() -> None:
    import torch._dynamo
    import torch._inductor.config

    torch._inductor.config.compile_threads = 1  # the other workers have the other cores
    torch._dynamo.config.recompile_limit = 64  # rows share functions


class Worker:
    """One process, which starts anew if it dies or its CUDA context does."""

    def __init__(self) -> None:
        self._process = self._start()

    @staticmethod
    def _start() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _configure)

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        try:
            return self._process.submit(function, *arguments).result()
        finally:
            try:
                self._process.submit(measure.release_memory).result()
            except Exception:
                self.close()
                self._process = self._start()

    def close(self) -> None:
        self._process.shutdown(wait=False, cancel_futures=True)


def default_jobs() -> int:
    """Each worker holds a CUDA context and one row's tensors, so even many cores get few workers."""
    return min(len(os.sched_getaffinity(0)), 16)


def warm_up(workers: Sequence[Worker], names: Sequence[str], settings: measure.Settings) -> dict[str, Worker]:
    """Compiles every row, and says which worker has it."""
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def compile_row(name: str) -> Worker:
        worker = idle.get()
        with suppress(Exception):
            worker.call(measure.warm_up, name, settings)
        idle.put(worker)
        return worker

    # Long programs compile slowly, and one that started last would keep everything waiting.
    order = sorted(names, key=lambda name: -(ROOT / settings.row(name).workload.file).stat().st_size)
    with ThreadPoolExecutor(len(workers)) as threads:
        return dict(zip(order, threads.map(compile_row, order), strict=True))
