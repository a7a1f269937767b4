"""The rows of the set "rewritten". Those that stand for a row of the field have its sizes and its goal."""

from dataclasses import replace

from benchmarks import field
from benchmarks.row import Row, sized
from benchmarks.workloads import rewritten
from benchmarks.workloads.base import Workload

_SERVING = {row.name: row for row in field.GROUPS["Serving"]}


def _instead_of(name: str, workload: Workload) -> Row:
    return replace(_SERVING[f"sv_{name}"], name=f"rw_{name}", workload=workload)


GROUPS = {
    "Serving, without workarounds": (
        _instead_of("topk_softmax", rewritten.TOPK_SOFTMAX),
        _instead_of("moe_align", rewritten.MOE_ALIGN),
        _instead_of("moe_align_decode", rewritten.MOE_ALIGN),
        _instead_of("gumbel", rewritten.GUMBEL),
        _instead_of("top_k_mask", rewritten.TOP_K_MASK),
        _instead_of("nvfp4_quant", rewritten.NVFP4_QUANT),
        _instead_of("mxfp4_dequant", rewritten.MXFP4_DEQUANT),
        _instead_of("hadamard128", rewritten.HADAMARD128),
        _instead_of("sinkhorn", rewritten.SINKHORN),
    ),
    "Loops": (sized("rnn, 64 steps", rewritten.RNN, B=(256, 2), T=(64, 11), D=(4096, 40)),),
    "Order statistics": (
        sized("top 8 of 128", rewritten.TOPK, 1 / 2, "PyTorch", M=(32768, 3), N=(128, 40)),
        sized("top 8 of 256", rewritten.TOPK, 1 / 2, "PyTorch", M=(32768, 3), N=(256, 40)),
        sized("sort rows of 1024", rewritten.SORT, 1 / 2, "PyTorch", M=(16384, 3), N=(1024, 40)),
        sized("sort 2^24", rewritten.SORT, 2, "PyTorch", M=(1, 3), N=(2**24, 40)),
        sized("median 3x3", rewritten.MEDIAN, 1 / 2, "PyTorch", M=(4096, 7), N=(4096, 11)),
    ),
}
