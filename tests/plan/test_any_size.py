"""Generated programs lower to valid kernels at sizes, far too large to emulate, that choose other strategies."""

import os
from random import Random

import pytest
from conformance.programs import write_program
from plan.planning import class_of

import dslc
from dslc.backends import BACKENDS
from dslc.check import read
from dslc.conform.cases import choose_case
from dslc.lower import lower
from dslc.plan import passes, plan
from dslc.plan.classes import any_arguments
from dslc.plan.cost.cards import card_for
from dslc.plan.target import Target
from dslc.program.expr import free_in
from dslc.program.ir import reads_in

SIZES = [1, 3, 16, 100, 128, 1000, 4096, 5120, 8191, 65536, 2**20, 2**27]


def checked(rewrite):
    """The rewrite, after which each index must be bound, and each version that is read must have been stored."""

    def run(statements, context):
        statements, stored = rewrite(statements, context), set()
        for store in statements:
            assert free_in(store.expressions) <= set(store.axes), rewrite.__name__
            for each in (each for each in reads_in(store) if each.version and each.tensor not in context.unfilled):
                assert (context.storage(each.tensor), each.version) in stored, rewrite.__name__
            stored.add((context.storage(store.tensor), store.version))
        return statements

    return run


@pytest.mark.parametrize("seed", range(int(os.environ.get("DSLC_PLANNED_PROGRAMS", 28))))
def test_a_generated_program_lowers(seed, monkeypatch):
    monkeypatch.setattr(passes, "FUSED", tuple(map(checked, passes.FUSED)))
    random = Random(seed)
    definition = read(write_program(random), "generated.k").kernels["generated"]
    case = choose_case(definition, 0, seed, {}, budget=1 << 20)
    program = definition.program(case.constants, case.absent)
    arguments = class_of(program, {**case.values, **{size.name: random.choice(SIZES) for size in program.sizes}})
    if seed % 5 == 0:
        arguments = any_arguments(program, arguments)
    backend = random.choice(list(BACKENDS.values()))
    target = Target(card_for(random.choice(["sm_90", "sm_100"])), backend.features)
    planned = plan(program, arguments, target, doubt=seed % 2, seed=seed)
    for launch in lower(planned).launches:  # which verifies each kernel
        compile(str(backend.source(launch.kernel)), launch.kernel.name, "exec")
        if seed % 4 == 0:  # emulation does not run a backend's own compiler
            assert ".entry" in backend.emit(launch.kernel, target.card.arch, "ptx")


def test_the_source_grows_with_masks_that_build_on_each_other(backend):
    masks = "".join(f"c{k + 1} = c{k} & (c{k} & (n < N - {16 * k}))\n" for k in range(300))
    text = f"kernel f(x: i32[M, N]) -> (y: bool[M, N]) {{ forall m, n {{ c0 = n < N\n{masks}y[m, n] = c300 }} }}"
    assert len(dslc.compile(text, backend=backend).emit()) < 20 * len(text)
