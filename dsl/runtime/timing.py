"""Times GPU work, without the host's share, by replaying it from a CUDA graph."""

import statistics
from collections.abc import Callable

import torch

_REPLAYS, _LONG_REPLAYS = 9, 3
_LONG_MICROSECONDS = 5000  # of a call, past which its time hardly varies
_REPLAY_MICROSECONDS = 2000  # long enough to hide the cost of starting a graph
_MOST_CALLS = 100
_COPY_ELEMENTS = 2**27


def time_call(fn: Callable[[], object]) -> float:
    """The microseconds that one call of `fn` keeps the current device busy: the median of several replays."""
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        fn()  # compiles, and does whatever else a capture would refuse
        once = _elapsed(fn)
        calls = max(1, min(_MOST_CALLS, round(_REPLAY_MICROSECONDS / max(once, 1))))
        torch.cuda.empty_cache()  # a capture cannot reclaim memory, not even that of earlier graphs
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            for _ in range(calls):
                fn()
        finally:
            graph.capture_end()
        graph.replay()
        replays = _LONG_REPLAYS if once > _LONG_MICROSECONDS else _REPLAYS
        return statistics.median(_elapsed(graph.replay, lead_in=True) for _ in range(replays)) / calls


def copy_bandwidth() -> float:
    """Bytes read and written each second by a large copy: the faster of the driver's and an elementwise kernel."""
    source = torch.rand(_COPY_ELEMENTS, dtype=torch.float32, device="cuda")
    target = torch.empty_like(source)
    microseconds = min(time_call(lambda: target.copy_(source)), time_call(lambda: torch.neg(source, out=target)))
    return 2 * source.nbytes / microseconds * 1e6


def _elapsed(fn: Callable[[], object], *, lead_in: bool = False) -> float:
    """With `lead_in`, an untimed call keeps the device busy while the host queues the timed one."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    if lead_in:
        fn()
    start.record()
    fn()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1000
