"""A child that is forked while another thread is inside dslc can go on using it."""

import os
import signal
import threading

import pytest
import torch

import dslc
from dslc.threads import fork_waiting_lock, new_lock

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def holds_in_child(check):
    if not (pid := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1] == 0


def test_a_child_calls_the_kernel_that_another_thread_is_running(backend):
    kernel = dslc.compile(
        "kernel f(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = cumsum(x[m, n], along=n) }", backend=backend
    )
    x, running, stop = torch.ones(128, 40), threading.Event(), threading.Event()

    def keep_calling():
        while not stop.is_set():
            kernel(x)
            running.set()

    kernel(x)
    (thread := threading.Thread(target=keep_calling)).start()
    try:
        for _ in range(5):
            running.clear()
            assert running.wait(60)
            assert holds_in_child(lambda: (kernel(x).numpy() == range(1, 41)).all())
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize(("make", "waits"), [(new_lock, False), (fork_waiting_lock, True)])
def test_a_child_finds_a_lock_free(make, waits):
    lock, taken, forked, finished = make(), threading.Event(), threading.Event(), []

    def hold():
        with lock:
            taken.set()
            forked.wait(0.1 if waits else 60)
            finished.append(True)

    (thread := threading.Thread(target=hold)).start()
    taken.wait()
    held = holds_in_child(lambda: lock.acquire(blocking=False) and bool(finished) == waits)
    forked.set()
    thread.join()
    assert held
