"""How a fragment is made from single lanes, where a Pack is left."""

from collections.abc import Sequence

from dslc.lower.arithmetic import index_op
from dslc.program.build import op
from dslc.program.expr import Expr, Op, walk
from dslc.tile import ir, walking


class Lanes:
    """Those that a body unpacks. Only the ones that are `read_alone` need a fragment of their own."""

    def __init__(self, body: tuple[ir.Instruction, ...]) -> None:
        steps = list(walking.instructions(body))
        unpacks = (step for step in steps if isinstance(step, ir.Unpack))
        self._places: dict[Expr, tuple[ir.Value, int]] = {
            result: (step.value, lane) for step in unpacks for lane, result in enumerate(step.results)
        }
        others = (step for step in steps if not (isinstance(step, ir.Pack) and self.moved(step)))
        self.read_alone = set(walk(*(operand for step in others for operand in walking.operands(step))))

    def moved(self, pack: ir.Pack) -> tuple[ir.Value, Expr] | None:
        """The tile and the place in it, if a Pack takes lanes at equal steps, or repeats each equally often."""
        if not all(value in self._places for value in pack.values):
            return None
        (tile, first), times = self._places[pack.values[0]], pack.values.count(pack.values[0])
        step = self._places[pack.values[1]][1] - first if times == 1 else 1
        wanted = [(tile, first + at // times * step) for at in range(len(pack.values))]
        are_in_order = step > 0 and list(map(self._places.get, pack.values)) == wanted
        if not are_in_order or times.bit_count() != 1 or tile.axes[:-1] != pack.result.axes[:-1]:
            return None
        lane = op("floordiv", ir.Position(pack.result.axes[-1]), times)
        return tile, index_op("add", index_op("mul", lane, step), first)


def chosen_by_lane(values: Sequence[Expr], lane: Expr, first: int = 0) -> Expr:
    """CUDA makes these choices as it compiles."""
    if len(set(values)) == 1:
        return values[0]
    half = len(values) // 2
    halves = chosen_by_lane(values[:half], lane, first), chosen_by_lane(values[half:], lane, first + half)
    return Op(values[0].dtype, "where", (op("lt", lane, first + half), *halves))
