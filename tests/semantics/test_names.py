"""Names that Python, CUDA or a backend has a use for are the user's all the same."""

from importlib.util import module_from_spec, spec_from_file_location

import pytest
import torch

import dslc
from semantics.common import assert_same

PYTHON = "lambda class None True def yield print range len min max zip int float self __debug__ __class__ _ __tb"
CUDA = "half half2 float4 new this template double uint linux errno NULL M_PI threadIdx warpSize int64_t expf main asm"
BACKENDS = (
    "grid T tl triton tilelang torch libdevice _launch block blocks thread turn _at _max _reduce _Group num_warps"
)
UNICODE = "größe grösse gro_e δ 行 x_ x__ X"
GROUPS = {"python": PYTHON, "cuda": CUDA, "backends": BACKENDS, "unicode": UNICODE}


def program(names, turn):
    """A kernel in which the names, from number `turn` on, take every role that there is."""
    kernel, x, y, size, index, scalar, temporary, *values = names[turn:] + names[:turn]
    chain = [f"{name} = {before} + 1" for name, before in zip(values, [f"{temporary}[{index}]", *values], strict=False)]
    body = "\n".join(chain)
    return (
        f"""kernel {kernel}({x}: f32[{size}], {scalar}: f32) -> ({y}: f32[{size}]) {{
        {temporary}[{index}] = cumsum({x}[{index}], along={index}) * {scalar}
        forall {index} {{
            {body}
            {y}[{index}] = {values[-1]} + floor(exp({x}[{index}] * 0) + 0.5)
        }}
    }}""",
        len(values) + 1,
    )


@pytest.mark.parametrize("turn", [0, 7])
@pytest.mark.parametrize("group", GROUPS)
def test_reserved_names(group, turn, build):
    names = GROUPS[group].split()
    text, added = program(names, turn % len(names))
    x = torch.arange(40.0)
    assert_same(build(text)(x, 2.0), x.cumsum(0) * 2 + added)


@pytest.mark.parametrize("group", GROUPS)
def test_reserved_names_in_a_standalone_module(group, backend, device, tmp_path):
    names, x = GROUPS[group].split(), torch.arange(40.0, device=device)
    text, added = program(names, 0)
    (tmp_path / "module.py").write_text(dslc.compile(text, backend=backend).emit("source", defines={names[3]: 40}))
    spec = spec_from_file_location("module", tmp_path / "module.py")
    spec.loader.exec_module(module := module_from_spec(spec))
    function = getattr(module, names[0])
    assert callable(function)
    if device == "cuda":
        assert_same(function(x, 2.0), x.cumsum(0) * 2 + added)


@pytest.mark.parametrize("name", ["magnitude", "sealed"])
def test_the_names_of_helpers_in_c_are_free(name, build):
    body = f"forall i {{ {name} = max(-abs(x[i]), -3); y[i] = {name} * {name} }}"
    x = torch.arange(-4, 4, dtype=torch.int32)
    assert_same(build(f"kernel f(x: i32[N]) -> (y: i32[N]) {{ {body} }}")(x), x.abs().clamp(max=3).square())


def test_functions_and_dtypes_are_not_reserved(build):
    text = """fn exp(sin) = sin + 1
    kernel sum(mean: f32[N], cos: f32[N]) -> (max: f32[N]) { max[abs] = max(exp(mean[abs]), cos(cos[abs])) }"""
    assert build(text)(torch.tensor([2.0, -5]), torch.zeros(2)).tolist() == [3, 1]


def test_a_comment_stays_a_comment(build):
    text = '''kernel k(x: f32[N]) -> (y: f32[N]) {
        require N > 0, "*/ \'\'\' {N} %s ??/"
        y[i] = x[i] + 1  # """ */ _max( \\x0c \x0c raise SystemExit \u2028 raise SystemExit \\
    }'''
    assert build(text)(torch.zeros(2)).tolist() == [1, 1]
