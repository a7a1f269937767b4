"""Copies the definitions that a module uses out of `support`, `overlap` and `faultless`."""

import ast
import re
import symtable
from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# In the copy these are private, which leaves their names free for kernels.
_PUBLIC_FUNCTION = re.compile(r"\b(extent|overlap|overlaps_itself)(?=\()")


@dataclass(frozen=True)
class Excerpt:
    text: str
    uses: frozenset[str]
    is_import: bool


def names_used(code: str | ast.AST) -> frozenset[str]:
    """The names that code mentions, whether they are local or not."""
    tree = ast.parse(code) if isinstance(code, str) else code
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))


def global_names(code: str) -> set[str]:
    """The names that a module defines or looks up outside its functions, built-ins among them."""
    tables, names = [symtable.symtable(code, "<module>", "exec")], set()
    for table in tables:
        tables += table.get_children()
        names |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()}
    return names


@cache
def excerpts(*, has_faults: bool = True) -> dict[str, Excerpt]:
    """By the name that each defines, in the order written."""
    found: dict[str, Excerpt] = {}
    later = ["faultless.py", "support.py"] if has_faults else ["support.py", "faultless.py"]  # the last one wins
    for file in ("overlap.py", *later):
        source = Path(__file__).with_name(file).read_text(encoding="utf-8")
        source = _PUBLIC_FUNCTION.sub(r"_\1", source)
        lines, previous_end = source.splitlines(), 0
        for node in ast.parse(source).body:
            # From the end of the previous one, to take comments and decorators along.
            text = "\n".join(lines[previous_end : node.end_lineno]).strip()
            previous_end = node.end_lineno or 0
            found.pop(getattr(node, "name", ""), None)
            match node:
                case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]):
                    found[alias.name] = Excerpt(text, frozenset(), is_import=True)
                case (
                    ast.FunctionDef(name=name)
                    | ast.ClassDef(name=name)
                    | ast.Assign(targets=[ast.Name(id=name)])
                    | ast.AnnAssign(target=ast.Name(id=name))
                ):
                    found[name] = Excerpt(text, names_used(node), is_import=False)
    return found


def needed_by(names: Iterable[str], supplied: Set[str], *, has_faults: bool = True) -> list[Excerpt]:
    """The excerpts that define these names, and all that those use in turn, apart from `supplied` ones."""
    available = excerpts(has_faults=has_faults)
    needed: set[str] = set()
    waiting = list(names)
    while waiting:
        if (name := waiting.pop()) in available and name not in needed:
            needed.add(name)
            waiting += available[name].uses
    return [excerpt for name, excerpt in available.items() if name in needed - supplied]
