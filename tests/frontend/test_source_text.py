"""However a file is saved or laid out, it means the same."""

import codecs
import pickle
import unicodedata

import pytest

from dslc.cache import cache_folder, keep
from dslc.check import read
from dslc.errors import CompileError
from dslc.program.text import show_program
from dslc.syntax.grammar import lark_parser

CLEAN = """\
# Größe, déjà vu.
kernel échelle(x: f32[N], größe: f32 = 2) -> (y: f32[N]) {
    forall i {
        if x[i] > 0 {
            y[i] = x[i] * größe
        } else {
            y[i] = max(x[j] for j)
        }
    }
}
"""


def meaning(content):
    kernel = read(content, "k.k").kernels["échelle"]
    return unicodedata.normalize("NFC", kernel.signature.doc), show_program(kernel.program({}))


VARIANTS = {
    "utf-8": CLEAN.encode(),
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "text with a mark": "\ufeff" + CLEAN,
    "utf-16-le": codecs.BOM_UTF16_LE + CLEAN.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace("    ", "\t"),
    "trailing spaces": CLEAN.replace("\n", " \t\n"),
    "no final newline": CLEAN.rstrip(),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "braces on their own lines": CLEAN.replace(" {", "\n# brace\n{").replace(" else", "\n\nelse"),
    "semicolons": CLEAN.replace("größe\n", "größe;;\n").replace("}\n", "};\n"),
    "free newlines": CLEAN.replace("(", "(\n").replace("[", "[ # open\n").replace("]", ",\n]").replace(")", ",)"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_same_meaning(variant):
    assert meaning(VARIANTS[variant]) == meaning(CLEAN)


@pytest.mark.parametrize(
    "content",
    [CLEAN.encode("latin-1"), CLEAN.encode("utf-16-le"), CLEAN.encode("utf-16")[:-1], b"\x89PNG\r\n\x1a\n\0"],
    ids=["latin-1", "utf-16 without a mark", "utf-16 cut short", "a picture"],
)
def test_other_encodings_are_refused(content):
    with pytest.raises(CompileError, match="save it as UTF-8"):
        read(content, "k.k")


def test_the_caret_is_right_after_tabs_and_no_control_character_is_shown():
    with pytest.raises(CompileError) as raised:
        read("kernel k() {\r\n\t\tv = oops # \x1b[2J\r\n}", "k.k")
    head, line, caret = str(raised.value).split("\n")[:3]
    assert head.startswith("k.k:2:7: ")
    assert (line.index("oops"), line.isprintable()) == (caret.index("^"), True)


def test_the_cached_parser_cannot_run_code(tmp_path, monkeypatch):
    class Planted:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    monkeypatch.setenv("DSLC_CACHE_DIR", str(tmp_path))
    lark_parser.__wrapped__()
    (entry,) = (cache_folder() / "parser").iterdir()
    keep("parser", entry.name, pickle.dumps(Planted()))
    assert lark_parser.__wrapped__().parse("").children == []
    assert not (tmp_path / "ran").exists()
