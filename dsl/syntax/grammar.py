"""Loads the Lark parser. Its tables take longer to make than a file takes to check, so the disk cache keeps them."""

import functools
import io
import pickle
from pathlib import Path

import lark

import dslc.grammar
from dslc.cache import cache_key, cached


class _TableReader(pickle.Unpickler):
    """Reads plain data and tokens alone, so that nothing in the cache can run as code."""

    def find_class(self, module: str, name: str) -> type:
        if (module, name) != ("lark.lexer", "Token"):
            raise pickle.UnpicklingError(f"{module}.{name} has no place in a parser's tables")
        return lark.Token


@functools.cache
def lark_parser() -> lark.Lark:
    grammar = Path(dslc.grammar.__file__).with_name("k.lark").read_text(encoding="utf-8")
    tables = cached("parser", cache_key(grammar, lark.__version__), lambda: _tables(grammar))
    try:
        return lark.Lark.load(_TableReader(io.BytesIO(tables)).load())
    except pickle.UnpicklingError:
        return lark.Lark.load(io.BytesIO(_tables(grammar)))


def _tables(grammar: str) -> bytes:
    saved = io.BytesIO()
    lark.Lark(grammar, parser="lalr", lexer="basic", propagate_positions=True).save(saved)
    return saved.getvalue()
