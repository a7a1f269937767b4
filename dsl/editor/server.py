"""Speaks the Language Server Protocol, and turns its positions into spans and back."""

import os
import re
from collections.abc import Iterator

from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcInvalidParams
from pygls.lsp.server import LanguageServer
from pygls.uris import from_fs_path, to_fs_path

from dslc import __version__
from dslc.dtypes import BY_NAME
from dslc.editor.analysis import Analysis, Symbol, kind_of, replacement
from dslc.editor.names import Mention
from dslc.errors import CompileError, Diagnostic, Span
from dslc.syntax.formatter import format_source
from dslc.syntax.source import Source, read_file

_LINE_END = re.compile(r"\r\n?|\n")
_SYMBOLS = {"kernel": lsp.SymbolKind.Function, "fn": lsp.SymbolKind.Function, "const": lsp.SymbolKind.Constant}
_COMPLETIONS = {
    "name": lsp.CompletionItemKind.Variable,
    "kernel": lsp.CompletionItemKind.Function,
    "fn": lsp.CompletionItemKind.Function,
    "const": lsp.CompletionItemKind.Constant,
    "dtype": lsp.CompletionItemKind.TypeParameter,
    "keyword": lsp.CompletionItemKind.Keyword,
}


class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__("dslc", __version__, text_document_sync_kind=lsp.TextDocumentSyncKind.Full)
        self.analyses: dict[str, Analysis] = {}  # by URI

    def _uris(self) -> list[str]:
        """As the client spells them, which the workspace's keys are not."""
        return [document.uri for document in self.workspace.text_documents.values()]

    def texts(self) -> dict[str, str]:
        return {_path_of(uri): self.workspace.get_text_document(uri).source for uri in self._uris()}

    def refresh(self, changed: str) -> None:
        """Checks a document again, and those that may import it."""
        texts = self.texts()
        for uri in self._uris():
            if uri == changed or "import" in texts[_path_of(uri)]:
                analysis = self.analyses[uri] = Analysis(texts[_path_of(uri)], _path_of(uri), texts)
                found = [self.diagnostic(each, analysis) for each in analysis.diagnostics]
                self.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, found))

    def diagnostic(self, found: Diagnostic, analysis: Analysis) -> lsp.Diagnostic:
        """One that lies in an imported file is shown at the call that led to it, or else at the top."""
        places = [(found.span, found.message), *found.notes]
        own = next((span for span, _ in places if span.file == analysis.path), Span(analysis.path, 1, 1, 0, ""))
        origin = f"{found.span.file}:{found.span.line}: " * (own != found.span)
        return lsp.Diagnostic(
            range=self.location(own).range,
            message=origin + found.message + f"\nhint: {found.hint}" * bool(found.hint),
            severity=lsp.DiagnosticSeverity.Error if found.severity == "error" else lsp.DiagnosticSeverity.Warning,
            source="dslc",
            related_information=[
                lsp.DiagnosticRelatedInformation(self.location(span), words) for span, words in places if span != own
            ],
        )

    def location(self, span: Span) -> lsp.Location:
        """A span's own line has spaces for what cannot be printed, which may have another width."""
        uri = next((uri for uri in self._uris() if _path_of(uri) == span.file), None)
        line = self._line(uri, span.line - 1) if uri else span.text
        start, end = (lsp.Position(span.line - 1, self._units(line[: span.column - 1 + n])) for n in (0, span.length))
        return lsp.Location(uri or from_fs_path(os.path.abspath(span.file)) or span.file, lsp.Range(start, end))

    def mention(self, uri: str, position: lsp.Position) -> Mention | None:
        line = self._line(uri, position.line)
        column = next((n for n in range(len(line)) if self._units(line[:n]) >= position.character), len(line))
        return self.analyses[uri].mention_at(position.line + 1, column + 1)

    def _line(self, uri: str, number: int) -> str:
        return "".join(_LINE_END.split(self.workspace.get_text_document(uri).source)[number : number + 1])

    def _units(self, text: str) -> int:
        return int(self.workspace.position_codec.client_num_units(text))


def _path_of(uri: str) -> str:
    return os.path.normpath(to_fs_path(uri) or uri)


server = Server()


@server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)
@server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)
def changed(params: lsp.DidOpenTextDocumentParams | lsp.DidChangeTextDocumentParams) -> None:
    server.refresh(params.text_document.uri)


@server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)
def closed(params: lsp.DidCloseTextDocumentParams) -> None:
    server.analyses.pop(params.text_document.uri, None)
    server.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(params.text_document.uri, []))
    server.refresh(params.text_document.uri)


@server.feature(lsp.TEXT_DOCUMENT_CODE_ACTION)
def quick_fixes(params: lsp.CodeActionParams) -> list[lsp.CodeAction]:
    uri, actions = params.text_document.uri, []
    analysis = server.analyses[uri]
    for found in (each for each in analysis.diagnostics if each.span.file == analysis.path):
        shown = server.diagnostic(found, analysis)
        if (text := replacement(found)) and params.range.start.line <= shown.range.start.line <= params.range.end.line:
            edit = lsp.WorkspaceEdit({uri: [lsp.TextEdit(shown.range, text)]})
            actions.append(lsp.CodeAction(f"Write {text.strip()}", lsp.CodeActionKind.QuickFix, [shown], edit=edit))
    return actions


@server.thread()  # planning a kernel may take seconds
@server.feature(lsp.TEXT_DOCUMENT_HOVER)
def hover(params: lsp.HoverParams) -> lsp.Hover | None:
    analysis, mention = (
        server.analyses[params.text_document.uri],
        server.mention(params.text_document.uri, params.position),
    )
    if not (mention and (found := analysis.hover(mention))):
        return None
    # Plain text, since a comment is the user's and may hold anything.
    words = lsp.MarkupContent(lsp.MarkupKind.PlainText, "\n\n".join(filter(None, found)))
    return lsp.Hover(words, server.location(mention.name.span).range)


@server.feature(lsp.TEXT_DOCUMENT_DEFINITION)
def definition(params: lsp.DefinitionParams) -> lsp.Location | None:
    mention = server.mention(params.text_document.uri, params.position)
    resolved = server.analyses[params.text_document.uri].resolve(mention) if mention else None
    return server.location(resolved[1]) if resolved else None


@server.feature(lsp.TEXT_DOCUMENT_RENAME)
def rename(params: lsp.RenameParams) -> lsp.WorkspaceEdit:
    uri, new = params.text_document.uri, params.new_name
    mention = server.mention(uri, params.position)
    if not (mention and (resolved := server.analyses[uri].resolve(mention))):
        raise JsonRpcInvalidParams("there is no name of the program's own here")
    if not new.isidentifier() or new in BY_NAME or new in ("inf", "nan", "pi"):
        raise JsonRpcInvalidParams(f"`{new}` cannot be a name")
    changes: dict[str, list[lsp.TextEdit]] = {}
    for span in _places(resolved[0], new):
        place = server.location(span)
        changes.setdefault(place.uri, []).append(lsp.TextEdit(place.range, new))
    return lsp.WorkspaceEdit(changes)


def _places(symbol: Symbol, new: str) -> Iterator[Span]:
    """In the file that defines a symbol, and in the open ones."""
    analyses, home = list(server.analyses.values()), symbol.definition.file
    if all(analysis.path != home for analysis in analyses):
        analyses.append(Analysis(Source(read_file(home), home).text, home, server.texts()))
    for analysis in analyses:
        own = [each for each in analysis.mentions if (found := analysis.resolve(each)) and found[0] == symbol]
        if analysis.has_errors and (own or "import" in analysis.text):
            raise JsonRpcInvalidParams(f"mend the errors in {analysis.path} first")
        if own and analysis.is_taken(new, symbol):
            raise JsonRpcInvalidParams(f"`{new}` already has a meaning in {analysis.path}")
        yield from (each.name.span for each in own)


@server.feature(lsp.TEXT_DOCUMENT_COMPLETION)
def completion(params: lsp.CompletionParams) -> list[lsp.CompletionItem]:
    words = server.analyses[params.text_document.uri].completions()
    return [lsp.CompletionItem(word, kind=_COMPLETIONS[kind]) for word, kind in words.items()]


@server.feature(lsp.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def outline(params: lsp.DocumentSymbolParams) -> list[lsp.DocumentSymbol]:
    titled = [(each, server.location(each.span).range) for each in server.analyses[params.text_document.uri].outline]
    return [lsp.DocumentSymbol(each.name.name, _SYMBOLS[kind_of(each)], at, at, kind_of(each)) for each, at in titled]


@server.feature(lsp.TEXT_DOCUMENT_FORMATTING)
def formatting(params: lsp.DocumentFormattingParams) -> list[lsp.TextEdit] | None:
    analysis = server.analyses[params.text_document.uri]
    try:
        text = format_source(analysis.text, analysis.path)
    except CompileError:
        return None
    whole = lsp.Range(lsp.Position(0, 0), lsp.Position(len(_LINE_END.split(analysis.text)), 0))
    return [lsp.TextEdit(whole, text)] * (text != analysis.text)
