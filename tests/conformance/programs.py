"""Writes random well-typed kernels, from any source of random numbers."""

import re
from dataclasses import dataclass, field, replace

from conformance.expressions import KINDS, LITERALS, Expressions, Index, Scope, Tensor
from conformance.loops import SHAPES, LoopWriter


def write_program(random):
    """The text of a kernel called `generated`."""
    return Writer(random, ["M", "N"]).program()


@dataclass
class Writer(Expressions):
    outputs: list = field(default_factory=list)
    targets: list = field(default_factory=list)  # what a statement may store to
    lines: list = field(default_factory=list)  # the top level, where a nested statement also declares what it needs
    values: list = field(default_factory=list)  # named at the top level

    def program(self):
        header = self.choose_sizes()
        count = self.pick([1, 1, 2, 2, 2, 3, 3, 4, 5])
        kinds = [self.temporary] * 5 + [self.store] * 3 + [self.block] * 3 + [self.scatter, self.scatter, self.named]
        special = [self.windows, self.periods, self.row_statistics, self.leading, self.partners, self.chosen_rows]
        special += [self.loop, self.pieces, self.rearranged, self.moved_rows]
        for number in range(count):
            if number == count - 1:
                self.lines += self.pick([self.store, self.store, self.block, self.scatter])(final=True)
            else:
                self.lines += self.pick([*kinds, *special])()
        # Every size is a dimension alone somewhere, so that the arguments give it.
        parameters = ", ".join([f"shape: bool[{', '.join(s for s in self.sizes if s in 'MNK')}]", *self.parameters])
        outputs = ", ".join(tensor.declaration for tensor in self.outputs)
        head = f"kernel generated{header}({parameters}){f' -> ({outputs})' if outputs else ''} {{"
        return "\n".join([*self.functions.values(), head, *indented(self.lines), "}\n"])

    def choose_sizes(self):
        match self.pick(["plain"] * 4 + ["three", "fixed", "groups", "groups", "pairs", "doubled"]):
            case "three":
                self.sizes.append("K")
            case "fixed":
                self.sizes.append(self.pick(["3", "4", "32"]))
            case "doubled":
                self.sizes.append("2 * N")  # not as the planner would spell it
            case "pairs":
                self.sizes.append("N // 2")
                self.lines.append("require N % 2 == 0")
            case "groups":
                self.sizes += ["N // G", "N // G", "G"]
                self.lines.append("require N % G == 0")
                return f"[G = {self.pick([4, 8, 32, 3])}]"
        return ""

    def shape(self):
        extra = self.sizes[2:3] or ["N"]
        return self.pick(
            [["M", "N"]] * 4 + [["N"], ["M"], ["M"], ["N", "M"], ["M", *extra], ["M", *extra], [], ["M", *extra, "N"]]
        )

    def scope(self, indices):
        return Scope(tuple(indices), tuple(indices), tuple(self.values))

    def depth(self):
        return self.pick([1, 2, 2, 2, 3])

    def wrote(self, tensor):
        self.written.append(tensor)
        self.readable += [tensor] * (tensor not in self.readable)

    def target(self, shape, final, kinds=KINDS, filled=False):
        """A tensor to store to. With `filled`, one that `max=` may go into."""
        known = [t for t in self.targets if t.shape == tuple(shape) and t.kind in kinds]
        known = [t for t in known if not (final and t.name[0] == "t") and not (filled and t.name[0] == "y")]
        known = [t for t in known if not (filled and t.declaration in self.lines)]  # declared without a fill
        if known and self.chance(0.6):
            return self.pick(known)
        tensor = self.tensor(self.pick(["y", "y", "z"] + ["t"] * (not final)), self.pick(kinds), shape)
        fill = self.pick(LITERALS[tensor.kind][:3])
        if tensor.name[0] == "t":
            self.lines.append(tensor.declaration + f" = {fill}" * (filled or self.chance(0.5)))
        elif tensor.name[0] == "z":
            self.parameters.append(f"inout {tensor.declaration}")
            self.wrote(tensor)
        else:
            self.outputs.append(tensor)
            if filled:
                self.lines.append(f"{place(tensor.name, [self.whole(size) for size in shape])} = {fill}")
        self.targets.append(tensor)
        return tensor

    def assignment(self, tensor, left, scope, operator="="):
        value = self.value(tensor.kind, scope, self.depth())
        self.wrote(tensor)
        return [f"{left} {operator} {value}"]

    def temporary(self):
        shape = self.shape() or ["N"]
        indices = [self.whole(size) for size in shape]
        tensor = self.tensor("t", self.pick(KINDS), shape)
        return self.assignment(tensor, place(tensor.name, indices), self.scope(indices))

    def pieces(self):
        """A temporary that is padded, joined or patched. The pieces may overlap, or leave gaps."""
        width = "2 * N" if "2 * N" in self.sizes else "N"
        tensor = self.tensor("t", self.pick(KINDS), ["M", width])
        lines = [tensor.declaration + f" = {self.pick(LITERALS[tensor.kind][:3])}" * self.chance(0.5)]
        spans = [("0..N", "{}"), ("1..N", "{}"), ("0..N - 2", "{} + 1"), ("0..N // 2", "{} + N // 2")]
        spans += [("0..N // 2", "2 * {} + 1"), ("0..N // 3", "N - 1 - 3 * {}"), ("0..min(N, 1)", "N - 1 + {}")]
        for _ in range(self.pick([1, 2, 2, 3])):
            span, at = self.pick(spans)
            row, column = self.partial("M"), Index(self.name("i"), span, "N")
            scope = self.scope([row, column]).conditioned
            store = [f"{tensor.name}[{row.name}, {at.format(column.name)}] = {self.value(tensor.kind, scope, 1)}"]
            store = braced(f"if {self.value('bool', scope, 1)}", store) if self.chance(0.2) else store
            lines += braced(forall([row, column]), store)
        if self.chance(0.4):
            row = self.whole("M")
            scope = self.scope([row]).conditioned
            element, value = f"{tensor.name}[{row.name}, {self.positions(scope)}]", self.value(tensor.kind, scope, 1)
            updates = ["{} = {}", "{0} += {1}", "{0} = {0} * {1}"][: 1 if tensor.kind == "bool" else None]
            lines += braced(forall([row]), [self.pick(updates).format(element, value)])
        self.wrote(tensor)
        return lines

    def rearranged(self):
        """A scatter that takes an index apart, and in which no points meet."""
        if self.chance(0.5):
            return self.compacted()
        size, (row, column) = self.pick([2, 3, 4]), map(self.whole, "MN")
        tensor = self.tensor("y", self.pick(KINDS[:-1]), [f"M * {size}", f"(N + {size - 1}) // {size}"])
        self.outputs.append(tensor)
        first = self.pick(["{m} * {size} + {n} % {size}", "{n} % {size} * M + {m}"])
        left = f"{tensor.name}[{first.format(m=row.name, n=column.name, size=size)}, {column.name} // {size}]"
        value = self.value(tensor.kind, self.scope([row, column]), 1)
        return braced(forall([row, column]), [f"{left} {self.pick(['+=', '+=', '='])} {value}"])

    def compacted(self):
        """The points that pass a test move to the front, along either axis."""
        row, column = indices = [self.whole("M"), self.whole("N")]
        along, tensor = self.pick(indices), self.tensor("y", self.pick(KINDS), ["M", "N"])
        self.outputs.append(tensor)
        keep = f"{self.input('bool', ['M', 'N']).name}[{row.name}, {column.name}]"
        at = self.pick(["cumsum({}, along={}, exclusive=true)", "cumsum({}, along={}) - 1"]).format(keep, along.name)
        name, value = self.name("p"), self.value(tensor.kind, self.scope(indices).conditioned, 1)
        store = f"{tensor.name}[{', '.join(name if index is along else index.name for index in indices)}] = {value}"
        return braced(forall(indices), [f"{name} = {at}", *braced(f"if {keep}", [store])])

    def row_statistics(self):
        """The shape of a softmax or a norm, which a planner treats specially."""
        source = self.input("float", ["M", "N"])
        top, total = (Tensor(self.name("t"), "float", "f32", ("M",)) for _ in range(2))
        element, clause = f"{source.name}[m, n]", "for n in 0..N" + self.pick(["", "", " if n % 3 != 1"])
        first, second = self.pick([("max", "exp({})"), ("max", "exp({})"), ("mean", "({}) ** 2"), ("min", "abs({})")])
        self.wrote(top)
        self.wrote(total)
        return [
            f"{top.name}[m in 0..M] = {first}({element} {clause})",
            f"{total.name}[m in 0..M] = sum({second.format(f'{element} - {top.name}[m]')} {clause})",
        ]

    def windows(self):
        """Windows down the columns, each over the one before it, and a total of the last."""
        kind, lines = self.pick(["float", "float", "int"]), []
        last = self.input(kind, ["M", "N"])
        for stem in "t" * self.pick([0, 1, 1, 2]) + "y":
            mode = self.pick([f"fill({self.pick(LITERALS[kind][:4])})"] * 3 + ["clamp", "reflect"])
            row = self.pick(["m + p", "m + p", "m - p", "m + 2 * p", "2 * m + p"])
            column, across = self.pick([("n", "")] * 3 + [("n + q", ", q in -1..=1")])
            read = f"{last.name}.{mode}"
            term = f"{read}[{row}, {column}]" + self.pick(["", " * (p + 2)"])
            window = f"{self.pick(['sum', 'max'])}({term} for p in {self.pick(['-1..=1', '0..4', '-3..0'])}{across})"
            last = self.tensor(stem, kind, ["M", "N"])
            lines.append(f"{last.name}[m in 0..M, n in 0..N] = {last.dtype}({window})")
            self.wrote(last)
        total = self.tensor("y", kind, ["2", "N"])
        self.outputs += [last, total]
        return [*lines, f"{total.name}[k, n] = max({read}[m + k, n] - {read}[m - 1, n] for m in 0..M)"]

    def periods(self):
        """A scan that starts afresh at regular intervals."""
        kind, period = self.pick(["float", "int"]), self.pick([2, 3, 8])
        source, result = self.input(kind, ["M", "N"]), self.tensor("y", kind, ["M", "N"])
        along, (reverse, first) = self.pick("mn"), self.pick([("false", 0), ("true", period - 1), ("true", 0)])
        options = f"along={along}, reverse={reverse}, reset={along} % {period} == {first}"
        self.outputs.append(result)
        return [f"{result.name}[m, n] = {self.pick(['cumsum', 'cummax'])}({source.name}[m, n], {options})"]

    def partners(self):
        """Stages that each read a partner within a short row, as a butterfly or a small matrix does."""
        kind, size = self.pick(["float", "int"]), self.pick([3, 4, 16, 128])
        last, lines = self.input(kind, ["M", str(size)]), []
        for stem in "t" * self.pick([0, 1, 2, 3]) + "y":
            places = [f"k ^ {self.pick(range(1, size))}"] * 3 * (size != 3) + [str(self.pick(range(size)))]
            own, other = (f"{last.name}[m, {at}]" for at in ("k", self.pick(places)))
            value = self.pick(["where(k & 1 == 1, {1}, {0})", "max({0}, {1})", "min({0}, -{1})"]).format(own, other)
            last = self.tensor(stem, kind, ["M", str(size)])
            lines.append(f"{last.name}[m in 0..M, k in 0..{size}] = {last.dtype}({value})")
            self.wrote(last)
        self.outputs.append(last)
        return lines

    def chosen_rows(self):
        """Rows that data choose are updated from themselves. Points that choose one row store the same."""
        kind, chooser = self.pick(["float", "int"]), self.whole("M")
        state, result = self.tensor("z", kind, ["8", "N"]), self.tensor("y", kind, ["M"])
        row = f"{state.name}[clamp({self.input('int', ['M']).name}[{chooser.name}], 0, 7), {{}}]"
        self.parameters.append(f"inout {state.declaration}")
        self.outputs.append(result)
        self.wrote(state)
        update = f"{row.format('j in 0..N')} = min({row.format('N - 1 - j')}, max({row.format('k')} for k in 1..N))"
        total = f"{result.name}[{chooser.name}] = max({row.format('k')} for k in 0..N)"
        return braced(forall([chooser]), [update, total])

    def moved_rows(self):
        """An update in place from other elements of the same row."""
        shape = self.pick([["M", "N"], ["M", "N"], ["N"], ["M", "N", "3"], ["M", "3", "N"]])
        state, indices = self.tensor("z", self.pick(["float", "int"]), shape), [self.partial(size) for size in shape]
        self.parameters.append(f"inout {state.declaration}")
        self.targets.append(state)
        self.wrote(state)
        at, dim = [index.name for index in indices], self.pick(range(len(shape) > 1, len(shape)))
        own = f"{state.name}[{', '.join(at)}]"
        at[dim] = self.pick(["{0} + 1", "{0} - 2", "{1} - 1 - {0}", "{0} // 2"]).format(at[dim], shape[dim])
        other = f"{state.name}.{self.pick(['clamp', 'wrap', 'reflect', 'fill(1)'])}[{', '.join(at)}]"
        value = self.value(state.kind, self.scope(indices), 1)
        return braced(forall(indices), [f"{own} {self.pick(['=', '=', '+='])} max({other}, {value})"])

    def loop(self):
        """It stores only to tensors of its own, which later statements may read."""
        kind = self.pick(["float", "int"])
        dtype = self.pick(["f32", "f32", "f64", "bf16"] if kind == "float" else ["i32", "i64", "i16"])
        tensors = {key: Tensor(self.name("t"), kind, dtype, tuple(shape)) for key, shape in SHAPES.items()}
        source = Tensor(self.name("x"), kind, dtype, ("M", "N"))
        names = {"x": source.name, "g": self.name("t")} | {key: tensor.name for key, tensor in tensors.items()}
        lines = LoopWriter(self.random, names, kind == "float").lines()
        self.parameters.append(source.declaration)
        for tensor in tensors.values():
            if re.search(rf"(^|{{ | {{4}}){tensor.name}(\[[^=]*\])? \+?= ", "\n".join(lines), re.MULTILINE):
                self.wrote(tensor)
                if self.chance(0.7):
                    self.outputs.append(tensor)
                    continue
            self.lines.append(tensor.declaration)
        return lines

    def leading(self):
        """Over any leading dimensions, which only a subscript can name."""
        source, result = (self.tensor(stem, "float", ["...", "N"]) for stem in "xy")
        self.parameters.append(source.declaration)
        self.outputs.append(result)
        index, how = self.whole("N"), self.pick(["sum", "max", "mean"])
        row = f"{how}({source.name}[..., k] for k in 0..N)"
        scope = replace(self.scope([index]), values=((f"{source.name}[..., {index.name}]", "float"), (row, "float")))
        return [f"{result.name}[..., {index}] = {scope.values[0][0]} * {self.value('float', scope, 2)}"]

    def named(self):
        name, kind = self.name("v"), self.pick(KINDS)
        line = f"{name} = {self.value(kind, self.scope([]), self.depth())}"
        self.values.append((name, kind))
        return [line]

    def partial(self, size):
        forms = ["0..{}"] * 8 + ["1..{}", "0..{} - 1", "{0} // 2..{0}"]
        return Index(self.name("i"), self.pick(forms).format(size), size)

    def store(self, final=False):
        indices = [self.partial(size) for size in self.shape()]
        tensor = self.target([index.extent for index in indices], final)
        operator = "+=" if tensor.kind != "bool" and self.chance(0.1) else "="
        return self.assignment(tensor, place(tensor.name, indices), self.scope(indices), operator)

    def block_indices(self):
        indices = [self.partial(size) for size in self.shape() or ["N"]]
        if self.chance(0.12):
            indices = [indices[0], self.ragged(Scope(indices[:1]))]
            return replace(self.scope(indices), scannable=(indices[1],))
        return self.scope(indices)

    def block(self, final=False):
        scope = self.block_indices()
        body = self.body(scope, final, nesting=2)
        if len(scope.indices) > 1 and (self.chance(0.3) or len(scope.scannable) == 1):
            return braced(f"forall {scope.indices[0]}", braced(forall(scope.indices[1:]), body))
        return braced(forall(scope.indices), body)

    def scatter(self, final=False):
        scope = self.block_indices()
        return braced(forall(scope.indices), self.scattered(scope, final))

    def body(self, scope, final, nesting):
        lines = []
        for _ in range(self.pick([0, 1, 1, 2, 3][: 3 + nesting])):
            if self.chance(0.6):
                name, kind = self.name("v"), self.pick(KINDS)
                lines += self.naming(name, kind, scope)
                scope = replace(scope, values=(*scope.values, (name, kind)))
            else:
                lines += self.inner_statement(scope, False, nesting)
        return lines + self.inner_statement(scope, final, nesting)

    def naming(self, name, kind, scope):
        if not self.chance(0.2):
            return [f"{name} = {self.value(kind, scope, self.depth() - 1)}"]
        first, second = ([f"{name} = {self.value(kind, scope.conditioned, 1)}"] for _ in range(2))
        condition = self.value("bool", scope, 1)
        if self.chance(0.4):
            optional = self.tensor("x", kind, [scope.indices[-1].extent])
            self.parameters.append(f"{optional.declaration} = none")
            condition, first = f"{optional.name} is not none", [f"{name} = {optional.name}[{scope.indices[-1].name}]"]
        return braced(f"if {condition}", first)[:-1] + braced("} else", second)

    def inner_statement(self, scope, final, nesting):
        if nesting and self.chance(0.3):
            condition = self.value("bool", scope, 1)
            lines = braced(f"if {condition}", self.body(scope.conditioned, final, nesting - 1))
            if self.chance(0.5):
                lines = lines[:-1] + braced("} else", self.body(scope.conditioned, final, 0))
            return lines
        if self.chance(0.2):
            return self.scattered(scope, final)
        indices = scope.indices[::-1] if self.chance(0.1) else scope.indices
        shape = ["N" if index.extent == "N // 2" else index.extent for index in indices]
        subscripts = [self.pick(self.inside(Scope((index,)), size)) for index, size in zip(indices, shape, strict=True)]
        tensor = self.target(shape, final)
        return self.assignment(tensor, f"{tensor.name}[{', '.join(subscripts)}]", scope)

    def scattered(self, scope, final):
        """A store that points may share: to places that data gives, or with fewer subscripts than indices."""
        operator = self.pick(["+=", "+=", "+=", "max=", "min=", "="])
        kept = [index for index in scope.indices if self.chance(0.4)][:2]
        places = [(index.extent, index.name) for index in kept]
        condition = None
        if operator == "=" or self.chance(0.7):
            size = self.pick([*self.sizes[:2], "8", "256"])
            at = self.positions(scope, [index for index in scope.indices if index not in kept])
            if operator != "=" and self.chance(0.5):
                at = self.pick(["{} % {}", "clamp({}, 0, {} - 1)"]).format(self.value("int", scope, 1), size)
            elif operator != "=" and self.chance(0.4):
                at = self.computed_place([index for index in scope.indices if index not in kept] or scope.indices)
                condition, scope = f"if 0 <= {at} < {size}", scope.conditioned
            places.insert(self.pick([0, len(places)]), (size, at))
        kinds = KINDS if operator == "=" else KINDS[:-1]
        tensor = self.target([size for size, _ in places], final, kinds, filled=operator in ("max=", "min="))
        left = f"{tensor.name}[{', '.join(at for _, at in places)}]" if places else tensor.name
        if operator == "+=" and self.chance(0.25):
            self.wrote(tensor)
            lines = [f"{left} += 1"]
        else:
            lines = self.assignment(tensor, left, scope, operator)
        return braced(condition, lines) if condition else lines

    def computed_place(self, indices):
        """A subscript that the indices alone decide, and that may leave its dimension."""
        forms = ["{0} + {1}", "2 * {0} + {1}", "{0} - {1} + 3", "3 * {0} + 2 * {1}", "{0} // 3", "{0} % 5"]
        return self.pick(forms).format(indices[0].name, indices[-1].name)


def place(name, indices):
    return f"{name}[{', '.join(map(str, indices))}]" if indices else name


def forall(indices):
    return f"forall {', '.join(map(str, indices))}"


def indented(lines):
    return [f"    {line}" for line in lines]


def braced(head, lines):
    return [f"{head} {{", *indented(lines), "}"]
