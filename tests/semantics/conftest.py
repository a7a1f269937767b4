import pytest
import torch

import dslc
from dslc.dtypes import BY_NAME
from semantics.common import assert_same


@pytest.fixture
def build(backend, device):
    """Compiles a kernel to a function that takes CPU tensors and runs on the device."""

    def compile_text(text, **options):
        kernel = dslc.compile(text, backend=backend, **options)

        def call(*arguments, **keywords):
            results = kernel(*[each.to(device) if torch.is_tensor(each) else each for each in arguments], **keywords)
            dslc.synchronize()
            return results

        return call

    return compile_text


@pytest.fixture
def evaluate(build):
    """Computes many expressions of `a`, `b`, ... in one kernel, which saves compiling. `types` has each one's dtype."""

    def name_of(dtype):
        return BY_NAME[str(dtype).removeprefix("torch.")].name

    def run(types, *inputs):
        names = "abc"[: len(inputs)]
        parameters = ", ".join(f"{name}s: {name_of(each.dtype)}[N]" for name, each in zip(names, inputs, strict=True))
        outputs = ", ".join(f"y{n}: {name_of(dtype)}[N]" for n, dtype in enumerate(types.values()))
        lines = [f"{name} = {name}s[i]" for name in names] + [f"y{n}[i] = {text}" for n, text in enumerate(types)]
        body = "\n".join(lines)
        results = build(f"kernel table({parameters}) -> ({outputs}) {{ forall i {{\n{body}\n}} }}")(*inputs)
        return dict(zip(types, [results] if len(types) == 1 else results, strict=True))

    return run


@pytest.fixture
def expect(evaluate):
    """Checks that each expression gives the bits of its tensor."""

    def check(expected, *inputs, signed_zeros=True):
        actual = evaluate({text: tensor.dtype for text, tensor in expected.items()}, *inputs)
        for text, tensor in expected.items():
            assert_same(actual[text], tensor, text, signed_zeros=signed_zeros)

    return check
