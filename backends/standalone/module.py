"""Puts a standalone module together, and keeps the user's names and its own apart."""

from __future__ import annotations

import re
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from dslc import __version__
from dslc.backends.base import Backend, Source
from dslc.backends.standalone.excerpts import excerpts, global_names, names_used, needed_by
from dslc.backends.standalone.exports import Case, Export
from dslc.backends.standalone.expressions import literal
from dslc.backends.standalone.function import Body, find_sizes
from dslc.backends.standalone.names import free_identifier
from dslc.backends.standalone.nesting import check_nesting
from dslc.backends.standalone.text import call_lines, docstring, file_text, indented, string
from dslc.lower.pipeline import Pipeline
from dslc.program.ir import Program
from dslc.tile.ir import Kernel

LaunchSource = Callable[[Kernel, str, Sequence[str]], str]


def print_module(exports: Sequence[Export], backend: Backend, arch: str, launch: LaunchSource | None = None) -> str:
    """`launch` takes the place of the backend's `launch_source`."""
    return Module(exports, backend, launch).text(arch)


class Module:
    def __init__(self, exports: Sequence[Export], backend: Backend, launch: LaunchSource | None = None) -> None:
        self._launch_source = launch or backend.launch_source
        trainings = [case.training for export in exports for case in export.cases if case.training]
        passes = [export for each in trainings for export in (each.forward, each.backward)]
        self.exports = exports = [*exports, *passes]
        self._passes = {export.signature.name for export in passes}
        self._backend = backend
        self._faults: list[str] = []
        self._fault_bases: dict[tuple[str, ...], int] = {}
        self._kernels: dict[Kernel, Kernel] = {}  # as lowered, and with a name that is unique here
        self._sources: list[Source] = []
        self._names: dict[str, str] = {}  # of kernels, by their text under a common name
        self._helper_names: dict[str, str] = {}  # by their text without the name
        # What the host code may refer to, which no parameter or local may hide.
        self.globals = {"math", "torch", *(name for name in excerpts() if name.startswith("_"))}
        self.globals |= {"functools"} if passes else set()
        self._taken = {*excerpts(), *(export.signature.name for export in exports)}
        for export in exports:
            for case in export.cases:
                for each in (each for pipeline in case.pipelines for each in pipeline.launches):
                    self._add_kernel(each.kernel, case.program)
        self.imports = {line for source in self._sources for line in source.imports}
        self.definitions = list(_with_nested_shared(self._sources))
        self.helpers = list(dict.fromkeys(helper for source in self._sources for helper in source.helpers))

    def launch(self, kernel: Kernel, blocks: str, arguments: Sequence[str]) -> str:
        return self._launch_source(self._kernels[kernel], blocks, arguments)

    def fault_base(self, pipeline: Pipeline) -> int:
        if pipeline.faults not in self._fault_bases:
            self._fault_bases[pipeline.faults] = len(self._faults) + 1
            self._faults += pipeline.faults
        return self._fault_bases[pipeline.faults]

    def text(self, arch: str) -> str:
        imports, public = set(self.imports), self.public_names()
        functions = [text for export in self.exports for text in self._functions(export, public)]
        used = names_used("\n".join(functions)) | {"synchronize"}
        support = needed_by(used, supplied={"_FAULTS"}, has_faults=bool(self._faults))
        imports |= {"import functools"} if "functools.partial(" in "\n".join(functions) and self._passes else set()
        imports |= {excerpt.text for excerpt in support if excerpt.is_import}
        synchronize = free_identifier("synchronize", public)
        copied = [e.text.replace("def synchronize(", f"def {synchronize}(") for e in support if not e.is_import]
        head = [
            "\n".join(self._docstring(arch)),
            import_block(imports),
            "\n".join(_assignment("__all__", "[]", sorted([*public, synchronize]))),
        ]
        faults = ["\n".join(_assignment("_FAULTS", "()", self._faults))] * bool(self._faults)
        parts = ["\n\n".join(head), *self.definitions, *functions, *_aliases(public), *faults, *self.helpers, *copied]
        return file_text(parts)

    def _add_kernel(self, kernel: Kernel, program: Program) -> None:
        """Kernels that differ only in their names and settings, such as their tiles' sizes, share one definition."""
        if kernel in self._kernels:
            return
        source = self._backend.source(replace(kernel, name=f"{program.name}_kernel"))
        key = "\n".join([*source.helpers, source.definition])
        if key not in self._names:
            self._names[key] = self._fresh(kernel.name)
            self._sources.append(self._sharing(self._backend.source(replace(kernel, name=self._names[key]))))
            check_nesting(self._sources[-1], program)
        renamed = self._kernels[kernel] = replace(kernel, name=self._names[key])
        self.globals |= names_used(self._launch_source(renamed, "1", ["x"] * len(kernel.parameters))) - {"x"}

    def _sharing(self, source: Source) -> Source:
        """Of helpers that differ only in their names, a kernel calls the module's first."""
        texts = [*source.helpers, source.definition]
        for at in range(len(source.helpers)):
            if found := re.search(r"^def (\w+)", texts[at], re.MULTILINE):
                first = self._helper_names.setdefault(texts[at].replace(found[0], "def"), found[1])
                texts = [re.sub(rf"\b{found[1]}\b", first, text) for text in texts] if first != found[1] else texts
        return replace(source, helpers=tuple(texts[:-1]), definition=texts[-1])

    def _fresh(self, wish: str) -> str:
        numbered = (f"{wish}_{number}" for number in range(2, len(self._taken) + 3))
        name = next(name for name in (wish, *numbered) if name not in self._taken)
        self._taken.add(name)
        return name

    def public_names(self) -> dict[str, str]:
        """The name that each function is defined under. A kernel called `sum` must not hide the built-in."""
        code = [*self.imports, *self.helpers, *self.definitions]
        own = "\n".join([*code, *(excerpt.text for excerpt in excerpts().values())])
        needed = (
            global_names(own) | self.globals | {"__all__", "__getattr__", "AttributeError", "name", "kernels"}
        ) - {"synchronize"}
        public: dict[str, str] = {}
        for export in self.exports:
            name = export.signature.name
            public[name] = free_identifier(name, needed | (self._taken - {name}) | {*public.values()})
        return public

    def _docstring(self, arch: str) -> list[str]:
        names = ", ".join(export.signature.name for export in self.exports)
        mode = ", with fast math" * any(export.fast_math for export in self.exports)
        mode += ", with reproducible results" * any(export.reproducible for export in self.exports)
        return docstring(
            [
                f"Generated by dslc {__version__}: {names}.",
                "",
                f"The kernels are written in {self._backend.name} and planned for {arch}{mode}.",
                "Each function takes CUDA tensors of any size and strides, and launches on the current stream.",
            ]
        )

    def _functions(self, export: Export, public: dict[str, str]) -> Iterator[str]:
        """The public function. With optional tensors it only chooses among private ones, which follow."""
        name = public[export.signature.name]
        cases = {case.absent: free_identifier(self._fresh(_case_name(name, case)), ()) for case in export.cases}
        reserved = self._reserved(public) | {*cases.values()}
        header = Header(export, reserved)
        bodies = [
            [
                *self._training(case, header, public),
                *Body(export, case, header.names, header.out, reserved, self).lines(),
            ]
            for case in export.cases
        ]
        if len(bodies) == 1:
            yield definition(name, header.declared, [*docstring(_describe(export)), *bodies[0]])
            return
        choices = []
        for case in export.cases:
            tests = [f"{header.names[n]} is {'None' if n in case.absent else 'not None'}" for n in header.optional]
            call = call_lines(f"return {cases[case.absent]}", header.passed)
            choices += call if case is export.cases[-1] else [f"if {' and '.join(tests)}:", *indented(call)]
        yield definition(name, header.declared, [*docstring(_describe(export)), *choices])
        for case, body in zip(export.cases, bodies, strict=True):
            yield definition(cases[case.absent], header.passed, body)

    def _reserved(self, public: dict[str, str]) -> set[str]:
        return self.globals | {public[name] for name in self._passes}

    def _training(self, case: Case, header: Header, public: dict[str, str]) -> list[str]:
        if case.training is None:
            return []
        passes = []
        for export in (case.training.forward, case.training.backward):
            own, function = Header(export, self._reserved(public)), public[export.signature.name]
            sizes = "".join(f", {own.names[name]}={header.names[name]}" for name in own.keywords)
            passes.append(f"functools.partial({function}{sizes})" if sizes else function)
        program, names = case.program, header.names
        arguments = [
            f"({', '.join(passes)}, {list(case.training.saved)})",
            f"{{{', '.join(f'{string(each.name)}: {names[each.name]}' for each in program.parameters)}}}",
            f"wrt=[{', '.join(map(string, case.training.wrt))}]",
            f"inout=[{', '.join(string(each.name) for each in program.interface if each.role == 'inout')}]",
            f"outputs={len(program.outputs)}",
            f"out={header.out if program.outputs else None}",
        ]
        test = f"if _has_gradient({', '.join(names[name] for name in case.training.wrt)}):"
        return [test, *indented(call_lines("return _train", arguments))]


class Header:
    """A function's parameters: the kernel's, then the sizes that only a keyword can give, and `out`."""

    def __init__(self, export: Export, reserved: set[str], *, with_out: bool = True) -> None:
        parameters = export.signature.parameters
        bound = [find_sizes(case.program, export.sizes.keys()) for case in export.cases]
        keywords = self.keywords = list(dict.fromkeys(name for sizes in bound for name in sizes.keywords))
        wishes = [*(parameter.name for parameter in parameters), *keywords]
        self.names: dict[str, str] = {}
        for wish in wishes:
            self.names[wish] = free_identifier(wish, {*reserved, *self.names.values(), *wishes} - ({wish} - reserved))
        self.out = free_identifier("out", self.names.values())
        self.optional = [parameter.name for parameter in parameters if parameter.optional]
        self.declared: list[str] = []
        for parameter in parameters:
            from_shape = all(parameter.name in sizes.read for sizes in bound)
            default = "None" if parameter.default is None or from_shape else literal(parameter.default)
            # Python wants no required parameter after one with a default. None fails the checks just the same.
            has_default = parameter.optional or parameter.default is not None or "=" in "".join(self.declared)
            self.declared.append(self.names[parameter.name] + f"={default}" * has_default)
        options = [f"{self.names[name]}={export.sizes.get(name)}" for name in keywords]
        options += [f"{self.out}=None"] * (with_out and bool(export.signature.outputs))
        self.declared += ["*", *options] if options else []
        self.passed = [*self.names.values(), *[self.out] * bool(export.signature.outputs)]


def definition(name: str, parameters: Sequence[str], body: Sequence[str]) -> str:
    return "\n".join([*call_lines(f"def {name}", parameters, ":"), *indented(body)])


def _with_nested_shared(sources: Sequence[Source]) -> Iterator[str]:
    """The definitions. What several of them hold alike comes once, before the first."""
    counts = Counter(text for source in sources for text in source.nested)
    shared = {text.partition("(")[0]: text for text, count in counts.items() if count > 1}.values()  # one of a name
    waiting = set(shared)
    for source in sources:
        definition = source.definition
        for text in (text for text in source.nested if text in shared):
            yield from [textwrap.dedent(text)] * (text in waiting)
            waiting.discard(text)
            definition = definition.replace(f"\n{text}\n", "\n")
        yield definition


def _case_name(function: str, case: Case) -> str:
    return f"_{function}_without_{'_'.join(sorted(case.absent))}" if case.absent else f"_{function}_with_all"


def _describe(export: Export) -> list[str]:
    signature, constants = export.signature, export.cases[0].program.constants
    fixed = ", ".join(f"{name} = {str(value).lower()}" for name, value in constants)
    lines = [*signature.doc.splitlines(), ""] if signature.doc else []
    return [*lines, signature.text, *([f"Compiled for {fixed}."] if fixed else [])]


def _assignment(name: str, brackets: str, strings: Sequence[str]) -> list[str]:
    items = [string(text) for text in strings]
    line = f"{name} = {brackets[0]}{', '.join(items)}{brackets[1]}"
    if len(line) <= 100 and (brackets == "[]" or len(items) != 1):
        return [line]
    return [f"{name} = {brackets[0]}", *indented(f"{item}," for item in items), brackets[1]]


def _aliases(public: dict[str, str]) -> Iterator[str]:
    if renamed := [f"{string(name)}: {defined}" for name, defined in public.items() if name != defined]:
        yield "\n".join(
            [
                "def __getattr__(name):",
                '    """Offers kernels under names that Python or this module needs for something else."""',
                f"    kernels = {{{', '.join(renamed)}}}",
                "    if name not in kernels:",
                "        raise AttributeError(name)",
                "    return kernels[name]",
            ]
        )


def import_block(lines: Iterable[str]) -> str:
    def is_standard(line: str) -> bool:
        return line.split()[1].split(".")[0] in sys.stdlib_module_names

    ordered = sorted(lines, key=lambda line: (line.startswith("from"), line))
    groups = ["\n".join(line for line in ordered if is_standard(line) == standard) for standard in (True, False)]
    return "\n\n".join(group for group in groups if group)
