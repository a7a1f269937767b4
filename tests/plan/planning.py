"""Plans a kernel for contiguous tensors of given sizes."""

import math
from pathlib import Path

from dslc.backends import BACKENDS
from dslc.check import read
from dslc.plan import plan
from dslc.plan.classes import classify
from dslc.plan.target import Target, card_for
from dslc.program.build import evaluate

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
