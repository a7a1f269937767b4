"""Scatters, ragged ranges and scans."""

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, int32

from benchmarks.workloads.base import Arguments, Data, ragged_offsets
from benchmarks.workloads.field.training import doubling_scan
from benchmarks.workloads.fresh import program


def _messages(data: Data, E: int, V: int, D: int) -> Arguments:
    return data.normal(E, D), data.integers(V, E), V


def _scatter_mean(message: Tensor, node: Tensor, V: int) -> Tensor:
    degree = message.new_zeros(V).index_add_(0, node, message.new_ones(len(node)))
    return message.new_zeros(V, message.shape[1]).index_add_(0, node, message) / degree.clamp(min=1)[:, None]


def _combine_arguments(data: Data, T: int, K: int, D: int) -> Arguments:
    dy, rows = data.normal(T, D, dtype=bfloat16), data.normal(T * K, D, dtype=bfloat16)
    return dy, rows, data.permutation(T * K).view(T, K).int(), data.uniform(T, K)


def _combine_backward(dy: Tensor, rows: Tensor, place: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    drows = torch.zeros_like(rows)
    drows[place] = (dy[:, None] * weight[..., None]).bfloat16()
    return drows, (dy.float()[:, None] * rows[place]).sum(2)


def _penalty_arguments(data: Data, B: int, V: int, L: int) -> Arguments:
    """The tokens follow Zipf's law, and half of all places are padding."""
    tokens = (V ** data.uniform(B, L)).long().clamp(1, V) - 1
    tokens = tokens.where(data.arange(L) <= data.integers(L, B, 1), -1)
    return data.normal(B, V) * 3, tokens, 1 + data.uniform(B), data.uniform(B), data.uniform(B)


def _penalties(logits: Tensor, tokens: Tensor, repetition: Tensor, frequency: Tensor, presence: Tensor) -> Tensor:
    count = torch.zeros_like(logits).scatter_add_(1, tokens.clamp(min=0), (tokens >= 0).float())
    damped = torch.where(logits > 0, logits / repetition[:, None], logits * repetition[:, None])
    return torch.where(count > 0, damped - frequency[:, None] * count - presence[:, None], logits)


def _segments(x: Tensor, how: str, start: Tensor) -> Tensor:
    return torch.segment_reduce(x, how, offsets=start, unsafe=True)


def _packed_sequences(data: Data, B: int, T: int, D: int) -> Arguments:
    return data.normal(T, D, dtype=bfloat16), ragged_offsets(data, B, T)


def _mean_pool(x: Tensor, start: Tensor) -> Tensor:
    return F.normalize(_segments(x.float(), "mean", start))


def _edges(data: Data, V: int, E: int, H: int) -> Arguments:
    """Cuts at random places, so that a few nodes have many edges and some have none."""
    cuts = data.integers(E, V - 1, dtype=int32).sort().values
    return data.normal(E, H), F.pad(F.pad(cuts, (1, 0)), (0, 1), value=E)


def _edge_softmax(score: Tensor, start: Tensor) -> Tensor:
    node = torch.searchsorted(start, torch.arange(len(score), device=score.device, dtype=int32), right=True) - 1
    weight = (score - _segments(score, "max", start)[node]).exp()
    return weight / _segments(weight, "sum", start)[node]


def _episodes(data: Data, B: int, T: int) -> Arguments:
    return data.normal(B, T), data.normal(B, T), data.uniform(B, T) < 0.02


def _gae(reward: Tensor, value: Tensor, done: Tensor) -> tuple[Tensor, Tensor]:
    discount = torch.where(done, 0, 0.99)
    surprise = reward + discount * F.pad(value[:, 1:], (0, 1)) - value
    advantage = doubling_scan(discount.flip(1) * 0.95, surprise.flip(1)).flip(1)
    return advantage, advantage + value


def _sorted_probabilities(data: Data, B: int, V: int) -> Arguments:
    return (data.normal(B, V) * 3).softmax(1).sort(1, descending=True).values, 0.8 + 0.15 * data.uniform(B)


def _top_p_sorted(probs: Tensor, p: Tensor) -> Tensor:
    kept = probs.where(probs.cumsum(1) - probs < p[:, None], 0)
    return kept / kept.sum(1, keepdim=True)


def _chunk_decay(gate: Tensor) -> Tensor:
    return (F.logsigmoid(gate.float()) / 16).unflatten(1, (-1, 64)).cumsum(2).flatten(1, 2)


SCATTER_MEAN = program("fr_scatter_mean", "scatter_mean", _messages, _scatter_mean, 1e-5)
MOE_COMBINE_BWD = program("fr_moe_combine_bwd", "moe_combine_bwd", _combine_arguments, _combine_backward, 1e-4)
PENALTIES = program("fr_penalties", "penalties", _penalty_arguments, _penalties, 1e-5)
MEAN_POOL = program("fr_mean_pool", "mean_pool", _packed_sequences, _mean_pool, 1e-4)
EDGE_SOFTMAX = program("fr_edge_softmax", "edge_softmax", _edges, _edge_softmax, 1e-5)
GAE = program("fr_gae", "gae", _episodes, _gae, 1e-5)
# Sums in another order may move a row's cut by one small probability.
TOP_P_SORTED = program("fr_top_p_sorted", "top_p_sorted", _sorted_probabilities, _top_p_sorted, 1e-3)
CHUNK_DECAY = program(
    "fr_chunk_decay", "chunk_decay", lambda data, B, T, C: (data.normal(B, T, C, dtype=bfloat16),), _chunk_decay, 1e-5
)
