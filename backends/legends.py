"""Comments that say what the parameters of a chain are, since the source has none of them."""

import re
from dataclasses import replace

from dslc.lower.pipeline import Launch, Source
from dslc.program.expr import Op, Tensor, Var
from dslc.tile import ir

# By the names that `lower/chain.py` wishes for. A value that is constant, or equal to another, has no parameter.
_MEANINGS = {
    r"counters_ptr": "the next ticket, and how many blocks have finished each row",
    r"\w+_mail_ptr": "copies of those partial results, each with a mark that says that they have arrived",
    r"period": "the tickets of one step, which has a row's worth of blocks for each link in turn",
    r"start\d+": "where that link's tickets start within a step",
    r"share\d+": "how many tickets that link has for each row",
    r"shift\d+": "how many of its tickets that link skips, to stay behind the earlier links",
    r"blocks": "how many blocks of a link have work, at one place in a row",
    r"rows": "how many rows the chain has",
    r"\w+_rows": "how many rows lie along that index",
    r"\w+_band": "how many values of that index make one row",
    r"\w+_stop": "where that index ends",
}


def with_legend(launch: Launch) -> Launch:
    kernel = launch.kernel
    if not any(isinstance(step, ir.Ticket) for step in kernel.body):
        return launch
    names = [
        parameter.name if isinstance(parameter, ir.Buffer) else parameter.value.name
        for parameter, source in zip(kernel.parameters, launch.arguments, strict=True)
        if not _is_the_users(source)
    ]
    lines = []
    for pattern, meaning in _MEANINGS.items():
        if own := [name for name in names if re.fullmatch(rf"{pattern}(_\d+)?", name)]:
            lines.append(ir.Comment(f"{', '.join(own)}: {meaning}"))
    return replace(launch, kernel=replace(kernel, body=(*lines, *kernel.body)))


def _is_the_users(source: Source) -> bool:
    match source:
        case Var() | Op(name="cast", args=(Var(),)) | Tensor(role="input" | "inout" | "output"):
            return True
    return False
