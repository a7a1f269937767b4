import pytest
import scipy.stats
import torch

import dslc
from semantics.common import INF, NAN, assert_same, torch_type

# The known answers of Random123 for Philox4x32-10: counter, key and result.
KNOWN = [
    ([0, 0, 0, 0], [0, 0], [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
    ([2**32 - 1] * 4, [2**32 - 1] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
]


def philox(counter, key):
    """No `n` reaches the top two bits of the counter's second word, so the known answers check this, and this dslc."""
    for _ in range(10):
        (high, low), (high2, low2) = divmod(0xD2511F53 * counter[0], 2**32), divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = [high2 ^ counter[1] ^ key[0], low2, high ^ counter[3] ^ key[1], low]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def words(value):
    return [value % 2**32, (value >> 32) % 2**32]


def test_philox(build):
    assert [philox(counter, key) for counter, key, _ in KNOWN] == [result for *_, result in KNOWN]
    kernel = build("""kernel k(seed: i64, first: i64, stream: i64) -> (bits: u32[9], u: f32[9]) {
        bits[n] = random_bits(seed, first + n, stream)
        u[n] = uniform(seed, first + n, stream)
    }""")
    for seed, first, stream in [(0, 0, 0), (-1, -5, -1), (2**62 + 12345, 2**40 + 3, 2**33 + 1)]:
        counts = [(first + n) % 2**64 for n in range(9)]
        expected = [philox(words(n // 4) + words(stream), words(seed))[n % 4] for n in counts]
        bits, u = kernel(seed, first, stream)
        assert bits.tolist() == expected
        assert u.tolist() == [((word >> 9) + 0.5) / 2**23 for word in expected]


def test_four_neighbours_share_the_rounds(backend, device):
    text = "kernel k(s: i64) -> (bits: u32[M, N]) { bits[m, n] = random_bits(s, n, m) }"
    kernel, large = dslc.compile(text, backend=backend), {"M": 4096, "N": 4096}
    assert "4 neighbouring values of n share their work" in kernel.emit("plan", defines=large)
    shared = dslc.compile(text, backend=backend, schedule=kernel.emit("schedule", defines=large))
    expected = [[word for n in range(16) for word in philox([n, 0, m, 0], [5, 0])] for m in range(3)]
    assert shared(5, M=3, N=64, device=device).tolist() == expected


def test_normal_is_the_inverse_distribution_of_uniform(build):
    z, u = build("kernel k(s: i64[]) -> (z: f32[4096], u: f32[4096]) { z[n] = normal(s, n); u[n] = uniform(s, n) }")(
        torch.tensor(7)
    )
    torch.testing.assert_close(z.cpu(), torch.from_numpy(scipy.stats.norm.ppf(u.cpu().double())).float())
    assert scipy.stats.kstest(z.cpu(), "norm").pvalue > 0.01


def rounding(dtype):
    return f"""kernel k(x: f32[M], bits: i32[N]) -> (y: f32[M, N]) {{ y[m, n] = {dtype}(x[m], random=bits[n]) }}"""


EVEN_BITS = (torch.arange(1 << 12) << 20).to(torch.int32)


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f8e4m3", "f8e5m2"])
def test_stochastic_rounding_picks_neighbours_without_bias(dtype):
    info = torch.finfo(torch_type(dtype))
    x = torch.tensor([1 + info.eps / 4, -3 - info.eps * 1.5, info.smallest_normal * info.eps * 0.375, 2, -0.0])
    y = dslc.compile(rounding(dtype))(x, EVEN_BITS)
    assert torch.equal(y.double().mean(1), x.double())
    assert [len(row.unique()) for row in y] == [2, 2, 2, 1, 1]
    assert_same(y, y.to(torch_type(dtype)).float())


def test_backends_round_at_random(build):
    y = build(rounding("f4e2m1"))(torch.tensor([0.125, -4.5, 7, INF]), EVEN_BITS)
    assert y.mean(1).tolist() == [0.125, -4.5, 6, 6]
    special = torch.tensor([INF, -INF, NAN])
    assert_same(build(rounding("bf16"))(special, EVEN_BITS), special[:, None].expand(3, len(EVEN_BITS)))
