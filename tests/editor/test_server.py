"""`dslc lsp`, through pygls's client."""

import asyncio
import contextlib
import subprocess
import sys
from random import Random

import pytest
from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException
from pygls.lsp.client import LanguageClient
from shipped import EXAMPLES

from dslc.check import read
from dslc.editor.analysis import Analysis

LIBRARY = """const EPS = 1e-6

fn square(v) = v * v

# Scales rows.
kernel norm[E = bf16](x: E[M, N], eps: f32 = EPS) -> (y: E[M, N]) {
    inv[m] = rsqrt(mean(square(x[m, n]) for n) + eps)
    y[m, n] = E(x[m, n] * inv[m])
}
"""
USER = """import "library.k"

kernel user(a: f32[B, D]) -> (b: f32[B, D]) {
    h = norm(a, eps=square(0.1))
    b[i, j] = h[i, j] + EPS
}
"""


class Editor:
    def __init__(self, folder, encoding):
        self.folder, self.encoding, self.texts = folder, encoding, {}
        self.client, self.published = LanguageClient("test", "1"), {}
        self.loop = asyncio.new_event_loop()

        @self.client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params):
            self.published[params.uri] = params.diagnostics

        self.wait(self.client.start_io(sys.executable, "-m", "dslc", "lsp"))
        general = lsp.GeneralClientCapabilities(position_encodings=[encoding])
        self.wait(self.client.initialize_async(lsp.InitializeParams(lsp.ClientCapabilities(general=general))))

    def wait(self, work):
        return self.loop.run_until_complete(asyncio.wait_for(work, 120))

    def close(self):
        async def closing():
            await self.client.shutdown_async(None)
            self.client.exit(None)
            await self.client.stop()

        self.wait(closing())
        self.loop.close()

    def uri(self, name):
        return (self.folder / name).as_uri()

    def ask(self, method, params, name, **details):
        request = params(text_document=lsp.TextDocumentIdentifier(self.uri(name)), **details)
        return self.wait(getattr(self.client, f"text_document_{method}_async")(request))

    def type(self, name, text):
        """Gives the diagnostics."""
        if name in self.texts:
            document = lsp.VersionedTextDocumentIdentifier(2, self.uri(name))
            change = lsp.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(lsp.DidChangeTextDocumentParams(document, [change]))
        else:
            item = lsp.TextDocumentItem(self.uri(name), "dslc", 1, text)
            self.client.text_document_did_open(lsp.DidOpenTextDocumentParams(item))
        self.texts[name] = text
        self.outline(name)  # answered after the diagnostics
        return self.published[self.uri(name)]

    def outline(self, name):
        return [symbol.name for symbol in self.ask("document_symbol", lsp.DocumentSymbolParams, name)]

    def at(self, name, marked):
        """`marked` is a piece of the text with a | in it."""
        before = self.texts[name][: self.texts[name].index(marked.replace("|", "")) + marked.index("|")]
        return lsp.Position(before.count("\n"), len(before.rpartition("\n")[2]))

    def hover(self, name, marked):
        return self.ask("hover", lsp.HoverParams, name, position=self.at(name, marked)).contents.value

    def rename(self, name, marked, new):
        return self.ask("rename", lsp.RenameParams, name, position=self.at(name, marked), new_name=new).changes


def applied(text, edits):
    lines = text.split("\n")
    for edit in sorted(edits, key=lambda edit: -edit.range.start.character):
        start, line = edit.range.start, lines[edit.range.start.line]
        lines[start.line] = line[: start.character] + edit.new_text + line[edit.range.end.character :]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder")
    (folder / "library.k").write_text(LIBRARY)
    with contextlib.closing(Editor(folder, "utf-16")) as editor:
        yield editor


@pytest.fixture
def editor(started):
    assert not started.type("library.k", LIBRARY) and not started.type("user.k", USER)
    return started


@pytest.mark.parametrize(("right", "wrong"), [("mean(", "meen("), ("+ eps", "+ epss"), ("inv[m])", "inc[m])")])
def test_a_hint_is_a_quick_fix(editor, right, wrong):
    text = LIBRARY.replace(right, wrong)
    [error] = editor.type("library.k", text)
    assert "did you mean" in error.message
    [action] = editor.ask(
        "code_action", lsp.CodeActionParams, "library.k", range=error.range, context=lsp.CodeActionContext([])
    )
    assert applied(text, action.edit.changes[editor.uri("library.k")]) == LIBRARY
    assert "library.k:" in editor.published[editor.uri("user.k")][0].message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_columns_are_counted_as_the_client_asks(tmp_path, encoding):
    text = 'kernel k(é: f32[N]) { require N > 0, "😀é";\tz=qq }'
    codec, size = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}[encoding]
    with contextlib.closing(Editor(tmp_path, encoding)) as editor:
        [error] = editor.type("k.k", text)
        start = len(text[: text.index("qq")].encode(codec)) // size
        assert (error.range.start.character, error.range.end.character) == (start, start + 2)
        assert editor.ask("hover", lsp.HoverParams, "k.k", position=lsp.Position(0, start - 2)).contents.value == "z"


def test_hover(editor):
    assert editor.hover("library.k", "* in|v[m]") == "inv: f32[M]  # temporary"
    assert editor.hover("library.k", "square(x[m, |n]") == "n in 0..N"
    assert editor.hover("library.k", "+ |eps") == "eps: f32"
    assert editor.hover("library.k", "|E(x") == "E = bf16"
    assert editor.hover("library.k", "r|sqrt") == "rsqrt(v)\n\n1 / sqrt(v)."
    assert editor.hover("user.k", "= |h[i") == "h: f32[B, D]  # temporary"
    assert editor.hover("user.k", "+ |EPS") == "const EPS = 1e-6"
    kernel = editor.hover("library.k", "kernel |norm")
    assert all(part in kernel for part in ("Scales rows.", "1 launch", "predicted time: "))


@pytest.mark.parametrize(
    ("name", "use", "home", "place"),
    [
        ("user.k", "|norm(", "library.k", "|norm["),
        ("user.k", "|square", "library.k", "fn |square"),
        ("user.k", "|eps=", "library.k", "|eps:"),
        ("user.k", "h[|i", "user.k", "b[|i"),
        ("library.k", "square(x[m, |n]", "library.k", "for |n"),
        ("library.k", "E(x[m, |n]", "library.k", "y[m, |n]"),
        ("library.k", "v * |v", "library.k", "(|v)"),
    ],
)
def test_go_to_definition(editor, name, use, home, place):
    found = editor.ask("definition", lsp.DefinitionParams, name, position=editor.at(name, use))
    assert (found.uri, found.range.start) == (editor.uri(home), editor.at(home, place))


@pytest.mark.parametrize(
    ("marked", "old"), [("|eps=", "eps"), ("|square", "square"), ("|EPS", "EPS"), ("|norm(", "norm")]
)
def test_rename_goes_through_imports(editor, marked, old):
    changes = editor.rename("user.k", marked, "fresh")
    for name, text in editor.texts.items():
        assert applied(text, changes[editor.uri(name)]) == text.replace(old, "fresh")


@pytest.mark.parametrize("new", ["a", "EPS", "for", "f32", "two words"])
def test_rename_refuses_a_name_that_would_change_the_meaning(editor, new):
    with pytest.raises(JsonRpcException, match=f"`{new}`"):
        editor.rename("user.k", "|h =", new)


def test_outline_formatting_and_completion(editor):
    assert editor.outline("library.k") == ["EPS", "square", "norm"]
    options = lsp.FormattingOptions(4, True)
    editor.type("user.k", USER.replace(" = ", "="))
    assert editor.ask("formatting", lsp.DocumentFormattingParams, "user.k", options=options)[0].new_text == USER
    assert editor.type("user.k", USER.replace("+ EPS", "+ ("))
    assert editor.ask("formatting", lsp.DocumentFormattingParams, "user.k", options=options) is None
    items = editor.ask("completion", lsp.CompletionParams, "user.k", position=editor.at("user.k", "+ (|"))
    assert {"h", "D", "cumsum", "forall", "bf16"} <= {item.label for item in items}


@pytest.mark.parametrize("path", EXAMPLES.values(), ids=lambda path: path.stem)
def test_renaming_every_name_keeps_an_example_right(path):
    text = path.read_text()
    analysis, names, edits = Analysis(text, str(path), {}), {}, []
    for mention in analysis.mentions:
        if (found := analysis.resolve(mention)) and found[1].file == str(path):
            span, new = mention.name.span, names.setdefault(found[0], f"name{len(names)}")
            ends = (lsp.Position(span.line - 1, span.column - 1 + offset) for offset in (0, span.length))
            edits.append(lsp.TextEdit(lsp.Range(*ends), new))
    assert {name[:4] for name in read(applied(text, edits), str(path)).kernels} == {"name"}


def test_half_typed_text():
    random, mentions = Random(0), 0
    for _ in range(150):
        text = (path := random.choice(list(EXAMPLES.values()))).read_text()
        cut = random.randrange(len(text))
        analysis = Analysis(text[:cut] + text[cut + random.choice([1, 2, 5, 9999]) :], str(path), {})
        assert analysis.completions()
        for mention in (each for each in analysis.mentions if each.role != "title"):
            analysis.hover(mention)
            mentions += 1
    assert mentions > 1000


def test_it_never_imports_torch():
    code = f"""
import sys
import dslc.cli.lsp
from dslc.editor.analysis import Analysis
analysis = Analysis({LIBRARY!r}, "k.k", {{}})
assert "predicted" in analysis.hover(analysis.mention_at(6, 8))[1]
assert not {{"torch", "triton", "tilelang"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)
