"""Parses a file. After a syntax error it goes on at the next statement, so that one run reports several."""

from dataclasses import dataclass
from typing import Any

from lark import Token, Tree, UnexpectedToken

from dslc.errors import CompileError, Diagnostic
from dslc.program.depth import deep_recursion
from dslc.syntax import limits, tree
from dslc.syntax.builder import Builder
from dslc.syntax.explain import explain, never_closed
from dslc.syntax.grammar import lark_parser
from dslc.syntax.source import Source
from dslc.syntax.tokens import END, parser_tokens

_DEFINITIONS = ("kernel", "fn")
_DECLARATIONS = ("const", "import")


@dataclass(frozen=True)
class _Checkpoint:
    """The parser's stacks before the statement that starts at token `position`."""

    position: int
    states: tuple[Any, ...]
    values: tuple[Any, ...]
    brace: Token | None  # opens the statement's block


@deep_recursion()
def parse(source: Source) -> tuple[tree.Definition, ...]:
    builder = Builder(source)
    definitions: tuple[tree.Definition, ...] = builder.build(_Parse(source).run())
    if builder.errors:
        raise CompileError(builder.errors[: limits.ERRORS])
    return definitions


class _Parse:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._tokens = parser_tokens(source)
        self._parser = lark_parser().parse_interactive()
        self._errors: list[Diagnostic] = []
        self._statements = [self._checkpoint(0, None)]  # the current one of each open block

    def run(self) -> Tree[Token]:
        position = 0
        while position < len(self._tokens) and len(self._errors) < limits.ERRORS:
            if self._statements[-1].brace and self._starts_definition(position):
                break
            try:
                position = self._feed(position)
            except UnexpectedToken as error:
                position = self._recover(position, error.expected)
        if (brace := self._statements[-1].brace) and len(self._errors) < limits.ERRORS:
            self._errors.append(never_closed(brace, self._source))
        if self._errors:
            raise CompileError(self._errors)
        result: Tree[Token] = self._parser.feed_token(Token("$END", ""))
        return result

    def _checkpoint(self, position: int, brace: Token | None) -> _Checkpoint:
        state = self._parser.parser_state
        return _Checkpoint(position, tuple(state.state_stack), tuple(state.value_stack), brace)

    def _starts_definition(self, position: int) -> bool:
        """Inside a block, only a definition in the first column is taken to mean that a `}` is missing."""
        token = self._tokens[position]
        return token in _DEFINITIONS and token.column == 1 and self._tokens[position + 1].type == "NAME"

    def _feed(self, position: int) -> int:
        token = self._tokens[position]
        self._parser.feed_token(token)
        if token == "{":
            self._statements.append(self._checkpoint(position + 1, token))
        elif token == "}":
            self._statements.pop()
        elif token.type == END:
            self._statements[-1] = self._checkpoint(position + 1, self._statements[-1].brace)
        return position + 1

    def _recover(self, position: int, expected: set[str]) -> int:
        """Reports the error at a token, and drops its statement."""
        start = self._statements[-1]
        end = self._statement_end(start.position, position)
        statement = self._tokens[start.position : end]
        inside = start.brace is not None
        self._errors.append(explain(statement, position - start.position, expected, self._source, inside=inside))
        state = self._parser.parser_state
        state.state_stack[:], state.value_stack[:] = start.states, start.values
        if start.brace is None:
            while end < len(self._tokens) and not (self._starts_definition(end) or self._tokens[end] in _DECLARATIONS):
                end += 1
        self._statements[-1] = self._checkpoint(end, start.brace)
        return end

    def _statement_end(self, start: int, error: int) -> int:
        """Past the statement's own blocks, and past a `;` inside its brackets."""
        braces = brackets = 0
        for at in range(start, len(self._tokens)):
            token = self._tokens[at]
            brackets += (token in ("(", "[")) - (token in (")", "]"))
            braces += at >= error and (token == "{") - (token == "}")
            if token.type == END and at >= error and braces <= 0 and not (token == ";" and brackets > 0):
                return at + 1
        return len(self._tokens)
