import pytest
import torch

pytest.importorskip("transformers")

from examples.models import llama


@pytest.fixture(scope="module")
def stock(device):
    model = llama.build(llama.SMALL, device, torch.float32)
    tokens = torch.randint(1024, (2, 19), device=device)
    return model, tokens, model(tokens)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_logits_match_the_stock_models(stock, compiled, backend, device):
    model, tokens, expected = stock
    torch.compiler.reset()
    compiler = "inductor" if device == "cuda" else "aot_eager"
    with llama.dslc_kernels(backend):
        logits = (torch.compile(model, fullgraph=True, backend=compiler) if compiled else model)(tokens)
    torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-5)


def test_every_kernel_is_swapped_in_and_out_again(stock, monkeypatch):
    model, tokens, _ = stock
    called = []
    monkeypatch.setattr(llama.dslc, "load", lambda path, name, backend: lambda x, *_: called.append(name) or x)
    with llama.dslc_kernels():
        model(tokens)
    model(tokens)
    assert called == ["norm", "rotate", "rotate", "norm", "swiglu"] * 2 + ["norm"]


def test_the_loss_follows_the_stock_models(stock, backend):
    expected = llama.train(stock[1], 3)
    with llama.dslc_kernels(backend):
        assert llama.train(stock[1], 3) == pytest.approx(expected, rel=1e-5)
    assert expected[-1] < 0.95 * expected[0]
