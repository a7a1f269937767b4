"""Swaps dslc's norm, RoPE and SwiGLU into a Llama model of `transformers`, and compares it with the stock model.

The weights are random, so nothing is downloaded.
"""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama import modeling_llama

import dslc

KERNELS = Path(__file__).with_suffix(".k")
SMALL = {"hidden_size": 128, "intermediate_size": 352, "num_attention_heads": 4, "num_key_value_heads": 2}
LARGE = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}


@contextmanager
def dslc_kernels(backend: str = "auto") -> Iterator[None]:
    """Within this, every Llama model runs on the kernels of llama.k."""
    norm, rotate, swiglu = (dslc.load(KERNELS, name=name, backend=backend) for name in ("norm", "rotate", "swiglu"))

    def norm_forward(module: Any, x: Tensor) -> Any:
        return norm(x, module.weight, module.variance_epsilon)

    def mlp_forward(module: Any, x: Tensor) -> Any:
        return module.down_proj(swiglu(module.gate_proj(x), module.up_proj(x)))

    def rotate_both(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
        # Attention puts heads before tokens, but only in a view. The kernel follows the order in memory.
        cos, sin = cos.expand(len(q), -1, -1), sin.expand(len(q), -1, -1)
        return tuple(rotate(x.transpose(1, 2), cos, sin).transpose(1, 2) for x in (q, k))

    with (
        patch.object(modeling_llama.LlamaRMSNorm, "forward", norm_forward),
        patch.object(modeling_llama.LlamaMLP, "forward", mlp_forward),
        patch.object(modeling_llama, "apply_rotary_pos_emb", rotate_both),
    ):
        yield


def new_model(shape: dict[str, Any], device: str, dtype: torch.dtype) -> Any:
    """Two layers, with the same weights each time."""
    torch.manual_seed(0)
    with torch.device(device):
        model = LlamaForCausalLM(LlamaConfig(vocab_size=1024, num_hidden_layers=2, **shape)).to(dtype).eval()
    model.requires_grad_(False)
    for module in model.modules():
        if isinstance(module, modeling_llama.LlamaRMSNorm):
            module.weight.uniform_(0.5, 1.5)  # ones would hide a mistake
    return model


def build(shape: dict[str, Any], device: str, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """A function from tokens to logits."""
    model = new_model(shape, device, dtype)
    return lambda tokens: model(tokens, use_cache=False).logits


def train(tokens: Tensor, steps: int) -> list[float]:
    """The losses of a small model while it learns these tokens by heart."""
    model = new_model(SMALL, str(tokens.device), torch.float32).requires_grad_().train()
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def relative_error(logits: Tensor, expected: Tensor) -> float:
    return float((logits.float() - expected.float()).norm() / expected.float().norm())


def milliseconds(run: Callable[[Tensor], Tensor], tokens: Tensor) -> float:
    from torch.utils.benchmark import Timer

    return float(Timer("run(tokens)", globals={"run": run, "tokens": tokens}).blocked_autorange().median * 1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", nargs="+", default=["triton", "tilelang"], help="the backends to compare")
    parser.add_argument("--compile", action="store_true", help="also run each under torch.compile")
    parser.add_argument("--time", action="store_true", help="time 8192 tokens through layers of Llama 3 8B, in bf16")
    parser.add_argument("--train", type=int, metavar="STEPS", help="train instead, and show the losses")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if options.time and device == "cpu":
        parser.error("--time needs a CUDA device")
    if options.train:
        tokens = torch.randint(1024, (2, 19), device=device)
        for name in ("stock", *options.backend):
            with nullcontext() if name == "stock" else dslc_kernels(name):
                print(f"{name:9}", *(f"{loss:.4f}" for loss in train(tokens, options.train)), flush=True)
        return

    model = build(LARGE, device, torch.bfloat16) if options.time else build(SMALL, device, torch.float32)
    tokens = torch.randint(1024, (4, 2048) if options.time else (2, 19), device=device)
    expected = model(tokens)
    for compiled in (False, True)[: 1 + options.compile]:
        for name in ("stock", *options.backend):
            torch.compiler.reset()
            with nullcontext() if name == "stock" else dslc_kernels(name):
                run = torch.compile(model, fullgraph=True) if compiled else model
                line = (
                    f"{name:9}{'compiled' if compiled else 'eager':9} error {relative_error(run(tokens), expected):.1e}"
                )
                print(f"{line}  {milliseconds(run, tokens):.2f} ms" if options.time else line, flush=True)


if __name__ == "__main__":
    main()
