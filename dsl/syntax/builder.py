"""Turns Lark's parse tree into the syntax tree: one method a rule of the grammar."""

import re
import unicodedata
from typing import Any

from lark import Token, Tree

from dslc.errors import Diagnostic, Span
from dslc.syntax import limits, tree
from dslc.syntax.source import Source, printable
from dslc.syntax.tokens import place

_Rule = Tree[Token]


class Builder:
    """Each method takes its rule and the rule's children, which are already built."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.errors: list[Diagnostic] = []

    def build(self, rule: _Rule | Token | None, depth: int = 0) -> Any:
        if not isinstance(rule, Tree):
            return rule
        if depth > limits.TREE_DEPTH:
            message = f"operations nest deeper than the limit of {limits.TREE_DEPTH:,}"
            raise self._source.error(rule.meta.start_pos, rule.meta.end_pos, message, "give the parts their own names")
        children = [self.build(child, depth + 1) for child in rule.children]
        return getattr(self, f"_{rule.data}")(rule, *children)

    def _span(self, rule: _Rule) -> Span:
        return self._source.span(rule.meta.start_pos, rule.meta.end_pos)

    def _text(self, rule: _Rule) -> str:
        return self._source.one_line(rule.meta.start_pos, rule.meta.end_pos)

    def _refuse(self, token: Token, message: str, hint: str = "") -> None:
        self.errors.append(Diagnostic(self._source.span(*place(token)), message, hint))

    def _identifier(self, token: Token) -> tree.Name:
        # Python normalises names in the same way, so a parameter's name is found again as a keyword argument.
        name = unicodedata.normalize("NFKC", str(token))
        if not (token.isidentifier() and name.isidentifier()):
            self._refuse(token, f"`{token}` is not a valid name", "use letters, digits and `_`")
        return tree.Name(name, span=self._source.span(*place(token)))

    def _sequence(self, _: _Rule, *items: Any) -> tuple[Any, ...]:
        return items

    _start = _constants = _parameters = _shape = _block = _none = _sequence

    # Definitions

    def _header(self, rule: _Rule, name: Token, *groups: tuple[Any, ...] | None) -> tuple[Any, ...]:
        return self._text(rule), self._identifier(name), *(group or () for group in groups)

    def _kernel(self, rule: _Rule, header: tuple[Any, ...], body: tuple[tree.Statement, ...]) -> tree.Kernel:
        text, name, constants, parameters, outputs = header
        doc = self._source.comment_above(rule.meta.start_pos)
        return tree.Kernel(name, constants, parameters, outputs, body, doc, text, span=name.span)

    def _constant(self, rule: _Rule, name: Token, default: tree.Expression | None) -> tree.Constant:
        return tree.Constant(self._identifier(name), default, span=self._span(rule))

    def _parameter(
        self, rule: _Rule, inout: Token | None, name: Token, of: tree.Type, like: tree.Name | None, default: Any
    ) -> tree.Parameter:
        optional = isinstance(default, tuple)
        default = None if optional else default
        return tree.Parameter(self._identifier(name), of, bool(inout), optional, default, like, span=self._span(rule))

    def _like(self, _: _Rule, word: Token, tensor: Token) -> tree.Name:
        if word != "like":
            self._refuse(word, f"did not expect `{word}` here", "a comma may be missing")
        return self._identifier(tensor)

    def _import_(self, rule: _Rule, quoted: Token) -> tree.Import:
        return tree.Import(_unquoted(quoted), span=self._span(rule))

    def _const(self, _: _Rule, token: Token, of: tree.Type | None, value: Any) -> tree.Const:
        name = self._identifier(token)
        return tree.Const(name, of, value, span=name.span)

    def _items(self, rule: _Rule, *items: Any) -> tree.Items:
        return tree.Items(items, span=self._span(rule))

    def _type(self, rule: _Rule, dtype: Token, shape: tuple[tree.Expression, ...] | None) -> tree.Type:
        return tree.Type(self._identifier(dtype), shape, span=self._span(rule))

    def _function(self, _: _Rule, token: Token, parameters: tree.Tuple, body: Any) -> tree.Function:
        name = self._identifier(token)
        statements = body if isinstance(body, tuple) else (tree.Result(body, span=body.span),)
        return tree.Function(name, parameters, statements, span=name.span)

    # Statements

    def _assign(self, rule: _Rule, target: tree.Expression, value: tree.Expression) -> tree.Assign:
        return tree.Assign(target, "=", value, self._text(rule), span=self._span(rule))

    def _accumulate(self, rule: _Rule, target: tree.Expression, how: Token, value: tree.Expression) -> tree.Assign:
        if how not in ("+=", "-=", "max", "min"):
            if isinstance(target, tree.Name):
                self._refuse(how, "two names stand side by side", f"a named value needs no type: `{how} = ...`")
            else:
                self._refuse(how, f"`{how}=` is not an operator", "a store accumulates with `+=`, `max=` or `min=`")
        return tree.Assign(target, f"{how.rstrip('=')}=", value, self._text(rule), span=self._span(rule))

    def _declare(self, rule: _Rule, name: Token, of: tree.Type, fill: tree.Expression | None) -> tree.Declare:
        return tree.Declare(self._identifier(name), of, fill, self._text(rule), span=self._span(rule))

    def _forall(self, rule: _Rule, *parts: Any) -> tree.Forall:
        return tree.Forall(parts[:-1], parts[-1], span=self._span(rule))

    def _loop(self, rule: _Rule, binder: tree.Binder, body: tuple[tree.Statement, ...]) -> tree.For:
        return tree.For(binder, body, span=self._span(rule))

    def _branch(self, rule: _Rule, condition: tree.Expression, then: Any, otherwise: Any) -> tree.If:
        otherwise = (otherwise,) if isinstance(otherwise, tree.If) else otherwise or ()
        return tree.If(condition, then, otherwise, span=self._span(rule))

    def _require(self, rule: _Rule, condition: tree.Expression, quoted: Token | None) -> tree.Require:
        end = place(quoted)[0] if quoted else rule.meta.end_pos
        text = self._source.one_line(rule.meta.start_pos + len("require"), end).rstrip(", ")
        message = printable(_unquoted(quoted)) if quoted else None
        return tree.Require(condition, message, text, span=self._span(rule))

    def _result(self, rule: _Rule, value: tree.Expression) -> tree.Result:
        return tree.Result(value, span=self._span(rule))

    def _binder(self, rule: _Rule, index: tree.Name, *extent: Any) -> tree.Binder:
        return tree.Binder(index, extent[::2], extent[1:2] == ("..=",), span=self._span(rule))

    _ranged = _binder

    # Expressions

    def _name(self, _: _Rule, token: Token) -> tree.Name:
        return self._identifier(token)

    def _leading(self, rule: _Rule) -> tree.Name:
        return tree.Name(tree.ELLIPSIS, span=self._span(rule))

    def _number(self, rule: _Rule, token: Token) -> tree.Number:
        value: int | float = 0
        if len(token) > limits.LITERAL_DIGITS:
            self._refuse(token, f"the number is longer than the limit of {limits.LITERAL_DIGITS:,} digits")
        else:
            try:
                value = _parse_number(token)
            except ValueError:
                self._refuse(token, f"`{token}` is not a number", _number_hint(token))
        return tree.Number(value, token[:2].lower() == "0x", span=self._span(rule))

    def _boolean(self, rule: _Rule, token: Token) -> tree.Number:
        return tree.Number(token == "true", span=self._span(rule))

    def _unary(self, rule: _Rule, symbol: Token, operand: tree.Expression) -> tree.Operator:
        return tree.Operator(str(symbol), (operand,), span=self._span(rule))

    def _binary(self, rule: _Rule, left: tree.Expression, symbol: Token, right: tree.Expression) -> tree.Operator:
        return tree.Operator(str(symbol), (left, right), span=self._span(rule))

    _logical = _binary

    def _comparison(self, rule: _Rule, *parts: Any) -> tree.Comparison:
        return tree.Comparison(tuple(map(str, parts[1::2])), parts[::2], span=self._span(rule))

    def _presence(self, rule: _Rule, tensor: tree.Name, negated: Token | None) -> tree.Presence:
        return tree.Presence(tensor, bool(negated), span=self._span(rule))

    def _tuple(self, rule: _Rule, *items: tree.Expression) -> tree.Tuple:
        return tree.Tuple(items, span=self._span(rule))

    _patterns = _tuple

    def _mode(self, _: _Rule, name: Token, operand: tree.Expression | None) -> tuple[Any, ...]:
        return self._identifier(name), operand

    _keyword = _mode

    def _element(self, rule: _Rule, tensor: tree.Name, mode: Any, *subscripts: Any) -> tree.Element:
        return tree.Element(tensor, subscripts, *(mode or ()), span=self._span(rule))

    def _filter(self, _: _Rule, condition: tree.Expression) -> tree.Expression:
        return condition

    def _call(self, rule: _Rule, function: tree.Name, *parts: Any) -> tree.Call:
        keywords = tuple(part for part in parts if isinstance(part, tuple))
        parts = parts[: len(parts) - len(keywords)]
        count = next((at for at, part in enumerate(parts) if isinstance(part, tree.Binder)), len(parts))
        return tree.Call(function, parts[:count], parts[count:], keywords, span=self._span(rule))


def _unquoted(quoted: str) -> str:
    return re.sub(r"""\\([\\"'])""", r"\1", quoted[1:-1])


def _parse_number(text: str) -> int | float:
    if not text.isascii():
        raise ValueError(text)
    is_float = text[:2].lower() != "0x" and re.search("[.eE]", text)
    return float(text) if is_float else int(text, 0)


def _number_hint(text: str) -> str:
    if re.fullmatch(r"0[0-9]+", text):
        return "drop the leading zero"
    if re.fullmatch(r"[0-9.]+([eE][-+]?[0-9]+)?[fFuUlL]+", text):
        return "a literal needs no suffix: it takes the type of the other operand"
    if re.fullmatch(r"[0-9]+[^\W\d]\w*", text):
        return "a product needs `*`, and a name cannot start with a digit"
    return "numbers are spelled as in Python: `1e-6`, `.5`, `0xff`, `1_000`"
