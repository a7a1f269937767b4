"""The rows of the benchmark: sizes and goals."""

from torch import bfloat16, float8_e4m3fn, float16, float32

from benchmarks import field, fresh, rewritten, unseen
from benchmarks.row import Row
from benchmarks.workloads import pointwise, reductions, routing, scans, windows

_SQUARE = {"M": 8192, "N": 8192}
_IMAGE = {"H": 8192, "W": 8192}
_LONG = {"N": 2**27}
_ROWS = {"M": 16384, "N": 8192}
_TOKENS = {"T": 16384}
_GROUPS = {"M": 8192, "N": 14336}

_EXAMPLES = {
    "Core workloads": (
        Row("rope", pointwise.ROPE, _TOKENS, 1.08),
        Row("rope in place", pointwise.ROPE_INPLACE, _TOKENS, 1.08),
        Row("kv_write", pointwise.KV_WRITE, {"T": 65536}, 1.15),
        Row("transpose f32 to f16", pointwise.TRANSPOSE, _SQUARE, 1.1),
        Row("cast f32 to f8e4m3", pointwise.CAST, _LONG, 1.03, {"Out": float8_e4m3fn}),
        Row("cast f32 to bf16", pointwise.CAST, _LONG, 1.03, {"Out": bfloat16}),
        Row("cast bf16 to f32", pointwise.CAST, _LONG | {"dtype": bfloat16}, 1.05, {"Out": float32}),
        Row("contrast", windows.CONTRAST, _IMAGE, 1.3),
        Row("binarize", windows.BINARIZE, _IMAGE, 2),
        Row("binarize small", windows.BINARIZE, {"H": 256, "W": 256}, 0.5, goal_of="torch.compile"),
        Row("dilate", windows.DILATE, _IMAGE, 1.3, {"R": 7}),
        Row("cumsum_1d", scans.CUMSUM_1D, _LONG, 1.15),
        Row("cumsum_rows", scans.CUMSUM_ROWS, _SQUARE, 1.08),
        Row("cumsum_cols", scans.CUMSUM_COLS, _SQUARE, 1.35),
        Row("recurrence", scans.RECURRENCE, {"B": 8, "T": 4096, "C": 2048}, 1.35),
        Row("histogram", routing.HISTOGRAM, _LONG, 1.1),
        Row("greedy", reductions.GREEDY, {"M": 1024, "N": 131072}, 1.2),
        Row("greedy one row", reductions.GREEDY, {"M": 1, "N": 131072}, 0.5, goal_of="eager"),
        Row("rmsnorm", reductions.RMSNORM, _ROWS, 1.05),
        Row("softmax", reductions.SOFTMAX, _ROWS, 1.2),
        Row("softmax fast_math", reductions.SOFTMAX, _ROWS, 1.08, fast_math=True, peers=False),
        Row("softmax long rows", reductions.SOFTMAX, {"M": 1024, "N": 131072}, 1.2),
        Row("silu_mul_quant", reductions.SILU_MUL_QUANT, _GROUPS, 1.5),
        Row("silu_mul_quant fast_math", reductions.SILU_MUL_QUANT, _GROUPS, 1.2, fast_math=True, peers=False),
    ),
    "Kernels of a model": (
        Row("add_rmsnorm in place", reductions.ADD_RMSNORM_INPLACE, _ROWS, 1.3),
        Row("rmsnorm_fp8", reductions.RMSNORM_FP8, _ROWS, 1.3),
        Row("block_fp8", reductions.BLOCK_FP8, _ROWS, 1.3),
        Row("rope_qk NeoX", pointwise.ROPE_QK, _TOKENS, 1.3),
        Row("rope_qk GPT-J partial", pointwise.ROPE_QK, _TOKENS | {"ROT": 64}, 1.3, {"NEOX": False}),
        Row("qk_norm_rope", reductions.QK_NORM_ROPE, _TOKENS, 1.3),
        Row("cross_entropy_grad", reductions.CROSS_ENTROPY_GRAD, {"M": 4096, "V": 32000}),
        Row("merge_attention", pointwise.MERGE_ATTENTION, _TOKENS, 1.3),
        Row("expert_offsets", routing.EXPERT_OFFSETS, _TOKENS),
        Row("expert_combine", routing.EXPERT_COMBINE, {"T": 4096, "D": 4096}, 1.3),
        Row("embedding_bag", routing.EMBEDDING_BAG, {"B": 16384, "V": 2**21}, 1.3),
        Row("selective_scan", scans.SELECTIVE_SCAN, {"B": 4, "T": 1024, "C": 2048}, 6.6),
    ),
    # Another program keeps its family's goal. An awkward size has a goal of its own.
    "Variations": (
        Row("rope f16", pointwise.ROPE, _TOKENS | {"H": 64, "D": 64, "dtype": float16}, 1.08),
        Row("transpose with a scale", pointwise.TRANSPOSE_SCALED, _ROWS, 1.1),
        Row("mean 5x5", windows.BOX_MEAN, _IMAGE, 2.5),
        Row("running mean", scans.RUNNING_MEAN, _SQUARE, 1.08),
        Row("histogram of 100 bins", routing.HISTOGRAM, _LONG, 1.1, {"BINS": 100}),
        Row("column mean", reductions.COLUMN_MEAN, _ROWS, 1.2),
        Row("layer_norm", reductions.LAYER_NORM, _ROWS, 1.05),
        Row("log_softmax f32", reductions.LOG_SOFTMAX, _SQUARE | {"dtype": float32}, 1.2),
        Row("silu_mul_quant G=64", reductions.SILU_MUL_QUANT, _GROUPS, 1.5, {"G": 64}),
        Row("rope T=4001", pointwise.ROPE, {"T": 4001}, 1.2, peers=False),
        Row("transpose 8191", pointwise.TRANSPOSE, {"M": 8191, "N": 8191}, 1.2, peers=False),
        Row("contrast 8191", windows.CONTRAST, {"H": 8191, "W": 8191}, 1.2, peers=False),
        Row("cumsum_rows 5000", scans.CUMSUM_ROWS, {"M": 8191, "N": 5000}, 1.2, peers=False),
        Row("recurrence T=4001", scans.RECURRENCE, {"B": 8, "T": 4001, "C": 2048}, 1.2, peers=False),
        Row("rmsnorm 8191", reductions.RMSNORM, {"M": 16384, "N": 8191}, 1.2, peers=False),
        Row("softmax 5000", reductions.SOFTMAX, {"M": 16384, "N": 5000}, 1.2, peers=False),
    ),
    "Other programs": (
        Row("layer_norm_backward", reductions.LAYER_NORM_BACKWARD, {"M": 16384, "N": 4096}, 1.15),
        Row("cross_entropy", reductions.CROSS_ENTROPY, {"M": 4096, "V": 32000}, 1.15),
        Row("causal_conv", windows.CAUSAL_CONV, {"B": 8, "T": 4096, "C": 2048}),
        Row("integral_image", scans.INTEGRAL_IMAGE, {"H": 4096, "W": 4096}, 2.2),
        Row("compact", scans.COMPACT, {"N": 2**25}, 1.4),
        Row("dequantize_int4", pointwise.DEQUANTIZE_INT4, {"M": 16384, "N": 1024}),
        Row("moving_mean", windows.MOVING_MEAN, _IMAGE, 1.3),
        Row("resize", windows.RESIZE, {"C": 8, "H": 1080, "W": 1920, "height": 2160, "width": 3840}),
    ),
    "A tenth and ten times the size": (
        Row("rope / 10", pointwise.ROPE, {"T": 1638}, peers=False),
        Row("rope x 10", pointwise.ROPE, {"T": 163840}, peers=False),
        Row("softmax / 10", reductions.SOFTMAX, {"M": 1638, "N": 8192}, peers=False),
        Row("softmax x 10", reductions.SOFTMAX, {"M": 163840, "N": 8192}, peers=False),
        Row("cumsum_1d / 10", scans.CUMSUM_1D, {"N": 2**27 // 10 // 16 * 16}, peers=False),
        Row("cumsum_1d x 10", scans.CUMSUM_1D, {"N": 2**27 * 10}, peers=False),
    ),
}
SETS = {
    "examples": _EXAMPLES,
    "field": field.GROUPS,
    "fresh": fresh.GROUPS,
    "rewritten": rewritten.GROUPS,
    "unseen": unseen.GROUPS,
}
GROUPS = {title: rows for groups in SETS.values() for title, rows in groups.items()}
ROWS = {row.name: row for rows in GROUPS.values() for row in rows}


def rows_of(set_name: str) -> list[Row]:
    return [row for rows in SETS[set_name].values() for row in rows]
