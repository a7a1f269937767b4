import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dslc.backends.standalone.overlap import overlap, overlaps_itself
from dslc.runtime.call import footprint


@st.composite
def views(draw):
    itemsize = draw(st.sampled_from([1, 2, 4]))
    dims = draw(st.lists(st.tuples(st.integers(0, 4), st.sampled_from([0, 1, 2, 3, 4, 8, 12, 24])), max_size=3))
    return itemsize, tuple(size for size, _ in dims), tuple(stride * itemsize for _, stride in dims)


def bytes_of(view, start=0):
    itemsize, shape, steps = view
    points = itertools.product(*map(range, shape))
    return [start + sum(map(int.__mul__, point, steps)) + byte for point in points for byte in range(itemsize)]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(views(), views(), st.integers(-40, 40))
def test_no_shared_byte_goes_unnoticed(first, second, gap):
    if set(bytes_of(first)) & set(bytes_of(second, gap)):
        assert overlap(first, second, gap)
    if len(set(bytes_of(first))) < len(bytes_of(first)):
        assert overlaps_itself(*first)


PACKED = torch.empty(6, 3, 4, 8)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (PACKED[:3], PACKED[3:]),
        (PACKED[:, 0], PACKED[:, 1]),
        (PACKED[:, 2], PACKED[:, :2].flatten(1)),
        (PACKED[..., :4], PACKED[..., 4:]),
        (PACKED[..., ::2], PACKED[..., 1::2]),
        (PACKED[:, 0].transpose(0, 2), PACKED[1:, 1].view(torch.int16)),
        (PACKED[:0], PACKED),
    ],
)
def test_the_usual_disjoint_views_pass(first, second):
    gap = second.data_ptr() - first.data_ptr()
    assert not overlap(footprint(first), footprint(second), gap)
    assert not overlap(footprint(second), footprint(first), -gap)
    assert not overlaps_itself(*footprint(first))
