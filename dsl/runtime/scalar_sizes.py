"""A scalar that is an output's dimension is as good as a size, to a launcher that asserts its range."""

from dataclasses import replace

from dslc.backends.standalone.dimensions import name_alone
from dslc.dtypes import I64
from dslc.plan import Plan, plan
from dslc.plan.classes import NARROW_SIZE, ArgumentClass, SizeClass
from dslc.plan.schedule import ScheduleError
from dslc.program.build import cast
from dslc.program.expr import Expr, Read, Tensor, Var, rewriter
from dslc.program.ir import Program
from dslc.program.variables import names_in


def with_scalars_as_sizes(arguments: ArgumentClass, planned: Plan) -> tuple[ArgumentClass, Plan]:
    """The same schedule, in which what is computed from those scalars needs neither 64 bits nor wrapping."""
    program = planned.context.program
    if not (scalars := _output_dimensions(program)):
        return arguments, planned
    sized = _with_sizes(program, scalars)
    classes = (SizeClass(NARROW_SIZE, usual=planned.context.estimate(cast(scalar, I64))) for scalar in scalars)
    narrow = replace(arguments, sizes=(*arguments.sizes, *classes))
    try:
        return narrow, plan(sized, narrow, replace(planned.context.target, schedule=planned.schedule))
    except ScheduleError:
        return arguments, planned


def _output_dimensions(program: Program) -> list[Var]:
    """Not those that an argument's shape gives, against which they have to be checked."""
    given = names_in(*(dim for each in program.parameters if isinstance(each, Tensor) for dim in each.shape))
    dimensions = {name_alone(dim) for output in program.outputs for dim in output.shape}.difference(given)
    return [each for each in program.parameters if isinstance(each, Var) and each.name in dimensions]


def _with_sizes(program: Program, scalars: list[Var]) -> Program:
    """The scalars stay parameters, and the sizes have their names."""
    sizes = {scalar: Var(I64, scalar.name) for scalar in scalars}
    known: dict[Expr, Expr] = {scalar: cast(size, scalar.dtype) for scalar, size in sizes.items()}
    known |= {cast(scalar, I64): size for scalar, size in sizes.items()}

    def reshaped(tensor: Tensor) -> Tensor:
        return replace(tensor, shape=tuple(map(rewrite, tensor.shape)))

    def rule(node: Expr) -> Expr:
        return replace(node, tensor=reshaped(node.tensor)) if isinstance(node, Read) else node

    rewrite = rewriter(rule, known)
    return replace(
        program,
        outputs=tuple(map(reshaped, program.outputs)),
        temporaries=tuple(map(reshaped, program.temporaries)),
        sizes=(*program.sizes, *sizes.values()),
        requirements=tuple(replace(each, condition=rewrite(each.condition)) for each in program.requirements),
        statements=tuple(replace(each.map(rewrite), tensor=reshaped(each.tensor)) for each in program.statements),
    )
