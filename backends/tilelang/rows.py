"""Prints the loads of a Row as one array, of which its elements, runs and windows are parts."""

from dslc.backends.outlining import Row
from dslc.backends.tilelang.body import Body
from dslc.backends.tilelang.tiles import Tile, layout
from dslc.program.expr import TRUE
from dslc.tile.ir import held


def print_row(body: Body, row: Row, columns: dict[str, str]) -> None:
    """`columns` has the names of the lists of runs that earlier rows of the block have."""
    buffer, mask = row.last.access.buffer, body.prepared(row.last.access.mask)
    start, *offsets = (body.untyped(body.prepared(offset)) for offset in (row.start, *row.offsets))
    counts = (held(load.result.axes) for load in row.loads)
    runs = ", ".join(f"({offset}, {count})" for offset, count in zip(offsets, counts, strict=True))
    if runs not in columns:
        columns[runs] = body.names.fresh("columns")
        body.line(f"{columns[runs]} = [{runs}]")
    arguments = [body.names.of(buffer.name), start, columns[runs], *[f"mask={body.show(mask)}"] * (mask != TRUE)]
    name = body.names.fresh(f"{buffer.name.removesuffix('_ptr')}_row")
    body.line(f"{name} = _load_row({', '.join(arguments)})")
    for value, place in row.places.items():
        body.tiles[value] = Tile(name, layout(value.axes), True, lane=place, is_part=True)
