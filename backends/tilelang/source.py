"""Completes a printed kernel with the definitions and imports that it takes from `library`."""

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dslc.backends.base import Source
from dslc.backends.parsing import PARSING


@dataclass(frozen=True)
class _Definition:
    text: str
    uses: frozenset[str]
    is_import: bool


def packaged_text(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


@cache
def _library() -> dict[str, _Definition]:
    return _definitions(packaged_text("preludes.py")) | _definitions(packaged_text("library.py"))


def _definitions(text: str) -> dict[str, _Definition]:
    """By name, in the order written. A definition's text includes its decorators and the comment above it."""
    lines = text.splitlines()
    with PARSING:
        docstring, *statements = ast.parse(text).body
    definitions = {}
    for previous, statement in zip([docstring, *statements], statements, strict=False):
        own_lines = "\n".join(lines[previous.end_lineno : statement.end_lineno]).strip()
        uses = frozenset(node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
        definitions[_defined_name(statement)] = _Definition(own_lines, uses, isinstance(statement, ast.Import))
    return definitions


def _defined_name(statement: ast.stmt) -> str:
    match statement:
        case ast.Import(names=[alias]):
            return alias.asname or alias.name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
    raise TypeError(f"unexpected statement in the library: {ast.unparse(statement)}")


def private_names(code: str) -> set[str]:
    """The names in printed code that start with an underscore, as the library's do."""
    return set(re.findall(r"\b_\w+", re.sub(r"#.*", "", code)))


def with_library(definition: str, launch_needs: Iterable[str] = ("_launch",), macros: Sequence[str] = ()) -> Source:
    """`macros` are more helpers, which other kernels may bring too."""
    library = _library()
    pending = {*launch_needs, *private_names("\n".join([definition, *macros]))}
    needed = {"T"}
    while pending := (pending & library.keys()) - needed:
        needed |= pending
        pending = {used for name in pending for used in library[name].uses}
    chosen = [part for name, part in library.items() if name in needed]
    imports = tuple(part.text for part in chosen if part.is_import)
    return Source(imports, (*macros, *(part.text for part in chosen if not part.is_import)), definition)
