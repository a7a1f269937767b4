"""Gathers and scatters at places that the data chooses."""

import torch.nn.functional as F
from torch import Tensor, bfloat16, int32

from benchmarks.workloads.base import Arguments, Data, Workload

EXPERTS = 64


def _expert_offsets(choice: Tensor) -> tuple[Tensor, Tensor]:
    """`bincount` would synchronise."""
    counts = choice.float().histc(EXPERTS, 0, EXPERTS).int()
    return counts, F.pad(counts.cumsum(0, dtype=int32), (1, 0))


def _combine_arguments(data: Data, T: int, D: int, K: int = 8) -> Arguments:
    return data.normal(T * K, D, dtype=bfloat16), data.permutation(T * K).view(T, K).int(), data.uniform(T, K)


def _expert_combine(rows: Tensor, place: Tensor, weight: Tensor) -> Tensor:
    return (rows[place] * weight[..., None]).sum(1).to(rows.dtype)


def _bag_arguments(data: Data, B: int, V: int, D: int = 128, weighted: bool = False) -> Arguments:
    offsets = F.pad(data.integers(64, B).cumsum(0), (1, 0))
    count = int(offsets[-1])
    return data.normal(V, D), data.integers(V, count), offsets, *[data.uniform(count)] * weighted


def _embedding_bag(table: Tensor, ids: Tensor, offsets: Tensor, weights: Tensor | None = None) -> Tensor:
    return F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True)


def _bag_traffic(table: Tensor, ids: Tensor, offsets: Tensor) -> int:
    """A row for each id, since the table is far larger than the card's cache."""
    return (len(ids) + len(offsets) - 1) * table[0].nbytes + ids.nbytes + offsets.nbytes


HISTOGRAM = Workload(
    "examples/routing/histogram.k",
    "histogram",
    lambda data, N: (data.uniform(N),),
    lambda x, BINS=256: x.histc(BINS, 0, 1).int(),
)
EXPERT_OFFSETS = Workload(
    "examples/routing/experts.k",
    "expert_offsets",
    lambda data, T, K=8: (data.integers(EXPERTS, T, K, dtype=int32),),
    _expert_offsets,
)
EXPERT_COMBINE = Workload("examples/routing/experts.k", "expert_combine", _combine_arguments, _expert_combine)
EMBEDDING_BAG = Workload(
    "examples/routing/embedding_bag.k", "embedding_bag", _bag_arguments, _embedding_bag, traffic=_bag_traffic
)
