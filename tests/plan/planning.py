"""Plans a kernel for contiguous tensors of given sizes, and runs it."""

import math

import torch
from shipped import EXAMPLES

from dslc.backends import BACKENDS
from dslc.check import read
from dslc.lower import lower
from dslc.plan import explain, plan
from dslc.plan.classes import classify
from dslc.plan.context import Context
from dslc.plan.cost.cards import card_for
from dslc.plan.passes import rewritten, starting_point
from dslc.plan.rewrite.rereads import CHAIN
from dslc.plan.schedule import LaunchSchedule, Schedule
from dslc.plan.target import Target
from dslc.program.build import evaluate
from dslc.program.runaway import without_runaways
from dslc.runtime import Kernel
from dslc.tile.text import show_kernel


def example(file):
    return EXAMPLES[file.removesuffix(".k")].read_text()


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


def pinned(source, sizes, backend, name=None, *, taking=(), **launch):
    """A schedule that takes these options wherever they are offered. With `launch`, it has one launch of that form."""
    choices, program = {}, without_runaways(program_of(source, name))
    base = Context(program, class_of(program, sizes), Target(card_for("sm_90"), BACKENDS[backend].features))

    def takes_another(context):
        offered = [(site, option) for site, options in context.choices.offered.items() for option in options]
        pending = [(site, option) for site, option in offered if option in taking and site not in choices]
        choices.update(pending[:1])
        return bool(pending)

    while True:
        # The rewrites alone show most sites, and take far less time than a search.
        rewritten(starting_point(base), context := base.fork({CHAIN: False, **choices}))
        if not takes_another(context):
            plan = planned(source, sizes, backend, name, schedule=Schedule(choices=tuple(choices.items())))
            if not takes_another(plan.context):
                break
    members = tuple(member for stage in plan.stages for member in stage.group.members)
    return Schedule(None, plan.schedule.choices, (LaunchSchedule(members, **launch),) if launch else ())


def described(source, sizes, backend, name=None, **options):
    plan = planned(source, sizes, backend, name, **options)
    return "\n".join([explain(plan, sizes), *(show_kernel(launch.kernel) for launch in lower(plan).launches)])


def random(*shape, device):
    return (torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))) + 0.5).to(device)


def whole_numbers(*shape, device):
    """Their sums are exact in any order."""
    return (random(*shape, device=device) * 3).round()
