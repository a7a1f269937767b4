"""What one version of a file's text says, however wrong it is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from dslc.check import Definition
from dslc.check.module import examine
from dslc.dtypes import BY_NAME
from dslc.editor.glossary import GLOSSARY
from dslc.editor.names import Mention, giver, mentions
from dslc.errors import Diagnostic, Error, Span
from dslc.syntax import tree
from dslc.syntax.tokens import KEYWORDS, RESERVED_FOR_LATER
from dslc.threads import cached_property

_REPLACEMENT = re.compile(r"(?:did you mean|write) `(\w+|==|else if)`\??")
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")
_KINDS: dict[type, str] = {tree.Kernel: "kernel", tree.Function: "fn", tree.Const: "const"}

Titled = tree.Kernel | tree.Function | tree.Const


@dataclass(frozen=True)
class Symbol:
    """All the places of one name in one definition are one symbol, so that a new name cannot change a meaning."""

    definition: Span
    local: str | None = None


class Analysis:
    def __init__(self, text: str, path: str, open_files: Mapping[str, str]) -> None:
        self.text, self.path = text, path
        self._found = examine(text, path, open_files)
        self.diagnostics = self._found.diagnostics
        self._plans: dict[Definition, str] = {}

    @property
    def has_errors(self) -> bool:
        return any(each.severity == "error" for each in self.diagnostics)

    @cached_property
    def outline(self) -> list[Titled]:
        return [each for each in self._found.trees.get(self.path, ()) if not isinstance(each, tree.Import)]

    @cached_property
    def mentions(self) -> list[Mention]:
        return [mention for definition in self.outline for mention in mentions(definition)]

    @cached_property
    def _visible(self) -> dict[tuple[str, str], Titled]:
        """By kind and name, with those of imported files."""
        every = (each for trees in self._found.trees.values() for each in trees if not isinstance(each, tree.Import))
        return {(kind_of(each), each.name.name): each for each in every}

    @cached_property
    def _meanings(self) -> dict[Span, str]:
        return {span: words for each in self._found.kernels.values() for span, words in each.meanings().items()}

    def mention_at(self, line: int, column: int) -> Mention | None:
        """Both count from 1, and the place just after a name counts too."""
        here = (mention for mention in self.mentions if mention.name.span.line == line)
        return next((m for m in here if 0 <= column - m.name.span.column <= m.name.span.length), None)

    def resolve(self, mention: Mention) -> tuple[Symbol, Span] | None:
        """Its symbol, and the place that gives it."""
        name, owner = mention.name.name, mention.owner
        if mention.role == "title":
            return Symbol(owner.span), owner.span
        if mention.role == "keyword":
            callee = self._called(mention.calls[-1].function.name, mention.calls[-1])
            others = mentions(callee) if isinstance(callee, tree.Kernel) else []
            first = next((each for each in others if each.role == "value" and each.name.name == name), None)
            return (Symbol(first.owner.span, name), first.name.span) if first else None
        place = giver(mention, self.mentions, self._meanings)
        is_dtype = isinstance(owner, tree.Kernel) and self._is_dtype_parameter(owner, name)
        if place and (mention.role == "value" or is_dtype):
            return Symbol(owner.span, name), place
        found = (
            self._called(name, mention.calls[-1]) if mention.role == "function" else self._visible.get(("const", name))
        )
        return (Symbol(found.span), found.span) if found else None

    def _is_dtype_parameter(self, owner: tree.Kernel, name: str) -> bool:
        kernel = self._found.kernels.get(owner.name.name)
        return bool(kernel and any(c.name == name and c.kind == "dtype" for c in kernel.signature.constants))

    def _called(self, name: str, call: tree.Call) -> Titled | None:
        arguments = {argument.span for argument in call.arguments if isinstance(argument, tree.Name)}
        places = (giver(each, self.mentions, self._meanings) for each in self.mentions if each.name.span in arguments)
        takes_tensor = any(re.search(r"\[.+\]", self._meanings.get(place, "")) for place in places if place)
        is_built_in = (name in GLOSSARY or name in BY_NAME) and not takes_tensor
        return self._visible.get(("fn", name)) or (None if is_built_in else self._visible.get(("kernel", name)))

    def is_taken(self, name: str, symbol: Symbol) -> bool:
        """Whether giving a symbol this name could change what anything means."""
        near = (each for each in self.mentions if not symbol.local or each.owner.span == symbol.definition)
        is_global = any(name == known for _, known in self._visible) or name in GLOSSARY
        is_reserved = name in KEYWORDS | RESERVED_FOR_LATER
        return is_reserved or (is_global and not symbol.local) or any(each.name.name == name for each in near)

    def hover(self, mention: Mention) -> tuple[str, str] | None:
        """Code, and words about it."""
        name = mention.name.name
        if not (resolved := self.resolve(mention)):
            return GLOSSARY.get(name) if mention.role == "function" else None
        symbol, place = resolved
        if symbol.local:
            return name + self._meanings.get(place, ""), ""
        definition = next((each for each in self._visible.values() if each.span == place), mention.owner)
        if not isinstance(definition, tree.Kernel):
            return place.text.strip(), ""
        kernel = self._found.kernels.get(name) if place.file == self.path and not self.has_errors else None
        return definition.text, "\n\n".join(filter(None, [definition.doc, self._plan(kernel) if kernel else None]))

    def _plan(self, kernel: Definition) -> str:
        from dslc.runtime.emit import plan_summary  # the planner takes a while to import

        if kernel not in self._plans:
            try:
                self._plans[kernel] = plan_summary(kernel)
            except Error as error:
                self._plans[kernel] = f"No plan: {error}"
        return self._plans[kernel]

    def completions(self) -> dict[str, str]:
        """Each word with its kind. The file's own come from its text, which need not parse."""
        words = dict.fromkeys(_NAME.findall(re.sub(r"#.*|\".*?\"", "", self.text)), "name")
        words |= {name: kind for kind, name in self._visible}
        return (
            words | dict.fromkeys(GLOSSARY, "fn") | dict.fromkeys(BY_NAME, "dtype") | dict.fromkeys(KEYWORDS, "keyword")
        )


def kind_of(definition: Titled) -> str:
    return _KINDS[type(definition)]


def replacement(diagnostic: Diagnostic) -> str | None:
    """What to put in the place of the marked text, if the hint says just that."""
    found = _REPLACEMENT.fullmatch(diagnostic.hint)
    return found and found[1] + " " * (found[1] == "not")
