"""Plans a kernel for contiguous tensors of given sizes, and runs it."""

import math
from pathlib import Path

import torch

from dslc.backends import BACKENDS
from dslc.check import read
from dslc.lower import lower
from dslc.plan import explain, plan
from dslc.plan.classes import classify
from dslc.plan.cost.cards import card_for
from dslc.plan.target import Target
from dslc.program.build import evaluate
from dslc.runtime import Kernel
from dslc.tile.text import show_kernel

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(file):
    return (EXAMPLES / file).read_text()


def definition_of(source, name=None):
    kernels = read(source, "test.k").kernels
    return kernels[name] if name else next(iter(kernels.values()))


def program_of(source, name=None):
    definition = definition_of(source, name)
    return definition.program({constant.name: constant.default for constant in definition.signature.constants})


def class_of(program, sizes):
    shapes = [[evaluate(size, sizes) for size in tensor.shape] for tensor in program.interface]
    views = [([math.prod(shape[dim + 1 :]) for dim in range(len(shape))], 0) for shape in shapes]
    return classify(program, sizes, views, 16)


def planned(source, sizes, backend="triton", name=None, **options):
    program = program_of(source, name)
    return plan(program, class_of(program, sizes), Target(card_for("sm_90"), BACKENDS[backend].features, **options))


def run(source, backend, *arguments, name=None, **options):
    return Kernel(definition_of(source, name), backend=backend, **options)(*arguments)


def described(source, sizes, backend, name=None):
    plan = planned(source, sizes, backend, name)
    return "\n".join([explain(plan, sizes), *(show_kernel(launch.kernel) for launch in lower(plan).launches)])


def random(*shape, device):
    return (torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))) + 0.5).to(device)


def whole_numbers(*shape, device):
    """Their sums are exact in any order."""
    return (random(*shape, device=device) * 3).round()
