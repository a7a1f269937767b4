"""Writes random well-typed expressions. A value's kind is "float", "int" or "bool"; the language settles the widths."""

from dataclasses import dataclass, field, replace

DTYPES = {
    "float": ["f32", "f32", "f32", "f32", "bf16", "bf16", "f16", "f64", "f8e4m3", "f8e5m2"],
    "int": ["i32", "i32", "i64", "i64", "i16", "i8", "u8"],
    "bool": ["bool"],
}
KINDS = ["float"] * 5 + ["int"] * 3 + ["bool"]
SAME_WIDTH = [("f32", "i32"), ("f32", "i32"), ("bf16", "i16"), ("f16", "i16"), ("f64", "i64"), ("f8e4m3", "u8")]
LITERALS = {
    "float": ["0.5", "2.0", "-1.5", "0.1", "3", "1", "0.0", "1e-3", "256.0", "inf"],
    "int": ["0", "1", "2", "3", "-1", "-2", "7", "8", "31", "100"],
    "bool": ["true", "false"],
}
EXACT_FUNCTIONS = ["abs({})", "-{}", "sqrt(abs({}))", "sqrt({})", "floor({})", "ceil({})", "round({})", "trunc({})"]
FUNCTIONS = ["exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tan", "tanh", "sigmoid", "erf", "rsqrt"]
FUNCTIONS += ["erfc", "erfinv", "lgamma", "asin", "acos", "atan", "sinh", "cosh"]
CODED = {
    "float": ["f32(f4e2m1({}))", "f32(f8e8m0({}))", "pow2_ceil({})", "sign({})", "copysign({}, {})"],
    "int": ["i32(u16({}))", "i32(i4({}))", "i64(u32({}) // u32({}))", "i64(u64({}) % u64({}))", "popcount({})"],
}
COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
REDUCTIONS = {
    "float": ["sum", "sum", "sum", "max", "max", "min", "mean", "mean", "prod", "logsumexp"],
    "int": ["sum", "sum", "max", "min", "prod", "argmax", "argmin"],
    "bool": ["any", "all"],
}

# Associative functions: their definition, the kind of their items, and their identity.
COMBINERS = {
    "affine": ("fn affine((a, b), (c, d)) = (a * c, c * b + d)", "int", "(1, 0)"),
    "restart": ("fn restart((a, b), (c, d)) = (a | c, where(c != 0, d, b + d))", "int", "(0, 0)"),
    "extent": ("fn extent((a, b), (c, d)) = (min(a, c), max(b, d))", "float", "(inf, -inf)"),
    "totals": ("fn totals((a, b), (c, d)) {\n    both = a + c\n    both, b + d\n}", "float", "(0.0, 0.0)"),
}


@dataclass(frozen=True)
class Tensor:
    name: str
    kind: str
    dtype: str
    shape: tuple

    @property
    def declaration(self):
        return f"{self.name}: {self.dtype}[{', '.join(self.shape)}]"


@dataclass(frozen=True)
class Index:
    name: str
    range: str
    extent: str | None = None  # a dimension that the range certainly lies within

    @property
    def is_whole(self):
        return self.range == f"0..{self.extent}"

    def __str__(self):
        return f"{self.name} in {self.range}"


@dataclass(frozen=True)
class Scope:
    indices: tuple = ()
    scannable: tuple = ()
    values: tuple = ()  # (name, kind)
    loops: int = 0  # reductions and scans around this place

    @property
    def conditioned(self):
        return replace(self, scannable=())


@dataclass
class Expressions:
    random: object
    sizes: list
    parameters: list = field(default_factory=list)  # declarations
    readable: list = field(default_factory=list)
    written: list = field(default_factory=list)  # reads prefer the latest
    functions: dict = field(default_factory=dict)
    names: int = 0

    def pick(self, options):
        return options[self.random.randrange(len(options))]

    def chance(self, share):
        return self.random.randrange(100) >= 100 - 100 * share

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def tensor(self, stem, kind, shape):
        return Tensor(self.name(stem), kind, self.pick(DTYPES[kind]), tuple(shape))

    def input(self, kind, shape):
        tensor = self.tensor("x", kind, shape)
        self.parameters.append(tensor.declaration)
        self.readable.append(tensor)
        return tensor

    def some_indices(self, scope):
        """In their order, as a rule."""
        indices = [index for index in scope.indices if index.extent]
        chosen = [index for index in indices[:-1] if self.chance(0.75)][-2:] + indices[-1:]
        if len(indices) > 1 and self.chance(0.15):
            chosen = chosen[::-1] if self.chance(0.5) else indices[-2:-1]
        return chosen

    def positions(self, scope, indices=None):
        """A read of a new index tensor."""
        indices = self.some_indices(scope) if indices is None else indices
        tensor = Tensor(self.name("at"), "int", self.pick(["i32", "i64", "i64", "i16"]), [i.extent for i in indices])
        self.parameters.append(tensor.declaration)
        return f"{tensor.name}[{', '.join(index.name for index in indices)}]" if indices else tensor.name

    def inside(self, scope, size):
        """The subscripts made of the scope's indices that certainly lie within a dimension, the plainest first."""

        def over(extent):
            return [index.name for index in reversed(scope.indices) if index.extent == extent]

        found = over(size)
        if size == "N":
            found += [f"{g} * G + {k}" for g in over("N // G") for k in over("G")]
            found += [form.format(d) for d in over("N // 2") for form in ("2 * {} + 1", "2 * {}", "{} + N // 2")]
            found += [f"{g} * G" for g in over("N // G")] + [f"{d} // 2" for d in over("2 * N")]
        derived = {"N // G": "{} // G", "G": "{} % G", "N // 2": "{} // 2", "2 * N": "2 * {} + 1"}.get(size)
        return found + [derived.format(n) for n in over("N") if derived]

    def subscript(self, scope, size, taken):
        options = [option for option in self.inside(scope, size) if option not in taken] or self.inside(scope, size)
        if not options or self.chance(0.04):
            return self.positions(scope) if self.chance(0.7) else f"{self.value('int', scope, 1)} % ({size})"
        plain = options[0] if self.chance(0.5) else self.pick(options)
        return f"{size} - 1 - ({plain})" if self.chance(0.05) else plain

    def element(self, tensor, scope):
        if not tensor.shape:
            return tensor.name
        subscripts = []
        for size in reversed(tensor.shape):
            subscripts.insert(0, self.subscript(scope, size, subscripts))
        offsets = [index.name for index in scope.indices if index.extent is None]
        if not (self.chance(0.9) if offsets else self.chance(0.12)):
            return f"{tensor.name}[{', '.join(subscripts)}]"
        shifts = offsets[-len(subscripts) :] or [self.pick(["1", "-1", "2", "-3", "40"])]
        for dim, shift in zip(range(-1, -len(subscripts) - 1, -1), reversed(shifts), strict=False):
            subscripts[dim] += f" + {shift}"
        fill = self.pick(LITERALS[tensor.kind][:3])
        mode = self.pick([".clamp", ".clamp", ".reflect", ".wrap", f".fill({fill})", f".fill({fill})", ""])
        if any("along=" in at for at in subscripts):
            mode = mode or ".clamp"  # a scan may not stand under the tests
        read = f"{tensor.name}{mode}[{', '.join(subscripts)}]"
        tests = [f"0 <= {at} < {size}" for at, size in zip(subscripts, tensor.shape, strict=True)]
        return read if mode else f"where({' and '.join(tests)}, {read}, {fill})"

    def converted(self, text, source, kind):
        if source == kind:
            return text
        return f"{self.pick(DTYPES[kind])}({text})" if kind != "bool" else f"({text} > {self.pick(['0', '1'])})"

    def leaf(self, kind, scope):
        if scope.values and self.chance(0.4):
            return self.converted(*self.pick(scope.values), kind)
        if kind != "bool" and scope.indices and self.chance(0.2 if kind == "int" else 0.04):
            return self.converted(self.pick([*(index.name for index in scope.indices), "N"]), "int", kind)
        if self.chance(0.05):
            name = self.name("s")
            self.parameters.append(f"{name}: {self.pick(DTYPES[kind][:4])}")
            return name
        fitting = [t for t in self.readable if t.kind == kind and all(self.inside(scope, size) for size in t.shape)]
        if self.written and self.chance(0.55):
            tensor = self.pick(self.written[-2:])
        elif fitting and self.chance(0.6):
            tensor = self.pick(fitting)
        else:
            shape = [index.extent for index in self.some_indices(scope)]
            tensor = self.input(kind, shape if shape or not scope.indices else ["N"])
        return self.converted(self.element(tensor, scope), tensor.kind, kind)

    def value(self, kind, scope, depth):
        """Never a literal alone, whose arithmetic follows other rules."""
        if depth <= 0 or self.chance(0.1):
            return self.leaf(kind, scope)
        if scope.loops < 2 and self.chance(0.2 if scope.loops == 0 else 0.08):
            return self.reduction(kind, scope, depth - 1)
        if scope.loops < 2 and scope.scannable and kind != "bool" and self.chance(0.12):
            return self.scan(kind, scope, depth - 1)
        if self.chance(0.1):
            sides = [self.value(kind, scope.conditioned, depth - 1), self.operand(kind, scope.conditioned, depth - 1)]
            return f"where({self.value('bool', scope, depth - 1)}, {', '.join(sides)})"
        return getattr(self, f"{kind}_operation")(scope, depth - 1)

    def operand(self, kind, scope, depth):
        return self.pick(LITERALS[kind]) if self.chance(0.3) else self.value(kind, scope, depth)

    def filled(self, form, kind, scope, depth):
        rest = [self.operand(kind, scope, depth - 1 if at else depth) for at in range(form.count("{}") - 1)]
        return f"({form.format(self.value(kind, scope, depth), *rest)})"

    def float_operation(self, scope, depth):
        if self.chance(0.07):
            real, whole = self.pick(SAME_WIDTH)
            forms = [f"{real}({{}})", "{} / 4", "{} * 0.5", f"bitcast({whole}({{}}), {real})"]
            return self.filled(self.pick(forms), "int", scope, depth)
        if self.chance(0.03):
            self.functions["blend"] = "fn blend(u, v) = u * 0.25 + v * u"
            return self.filled("blend({}, {})", "float", scope, depth)
        if self.chance(0.04):
            return self.filled(self.pick(CODED["float"]), "float", scope, depth)
        if self.chance(0.01):
            return self.filled("uniform(7, {})", "int", scope, depth)
        arithmetic = ["{} + {}", "{} + {}", "{} * {}", "{} * {}", "{} - {}", "{} / {}", "max({}, {})", "min({}, {})"]
        rare = ["fma({}, {}, {})", "clamp({}, {}, {})", "{} // {}", "{} % {}", "abs({}) ** {}", "atan2({}, {})"]
        casts = [f"{dtype}({{}})" for dtype in DTYPES["float"][3:]]
        functions = [f"{name}({{}})" for name in FUNCTIONS]
        forms = self.pick([arithmetic] * 5 + [[*EXACT_FUNCTIONS, "{} ** 2"], functions, casts, rare])
        return self.filled(self.pick(forms), "float", scope, depth)

    def int_operation(self, scope, depth):
        if self.chance(0.15):
            real, whole = self.pick(SAME_WIDTH)
            forms = [f"{dtype}({{}})" for dtype in DTYPES["int"]] + ["i32({} * 8)", f"bitcast({real}({{}}), {whole})"]
            return self.filled(self.pick(forms), "float", scope, depth)
        if self.chance(0.05):
            return self.filled(self.pick(CODED["int"]), "int", scope, depth)
        arithmetic = ["{} + {}", "{} - {}", "{} * {}", "{} // {}", "{} % {}", "max({}, {})", "min({}, {})"]
        bitwise = ["{} & {}", "{} | {}", "{} ^ {}", "~{}", "{} << {}", "{} >> {}"]
        others = ["-{}", "abs({})", "{} ** 3", "clamp({}, {}, {})", *(f"{dtype}({{}})" for dtype in DTYPES["int"])]
        return self.filled(self.pick(self.pick([arithmetic, arithmetic, bitwise, others])), "int", scope, depth)

    def bool_operation(self, scope, depth):
        if self.chance(0.3):
            first, second = self.value("bool", scope, depth), self.value("bool", scope.conditioned, depth)
            return f"({first} {self.pick(['and', 'or', 'and not', '&', '|', '^'])} {second})"
        if self.chance(0.1):
            return self.filled(self.pick(["isnan({})", "isinf({})", "bool({})", "0 <= {} < 1"]), "float", scope, depth)
        return self.filled(f"{{}} {self.pick(COMPARISONS)} {{}}", self.pick(["float", "int"]), scope, depth)

    def whole(self, size):
        return Index(self.name("i"), f"0..{size}", size)

    def ragged(self, scope):
        """An index whose range follows another index, or data."""
        name, size = self.name("k"), self.pick(self.sizes[:2])
        outer = self.pick([index for index in scope.indices if index.extent] or [None])
        if outer is None:
            return Index(name, f"1..{size}", size)
        if self.chance(0.5):
            forms = ["0..={i}", "{i}..{n}", "0..{i}", "max({i} - 2, 0)..={i}"]
            forms += ["max({i} - 1, 0)..min({i} + 2, {n})", "3 * {i}..min(3 * {i} + 3, {n})"]
            return Index(name, self.pick(forms).format(i=outer.name, n=outer.extent), outer.extent)
        offsets = self.name("offsets")
        self.parameters.append(f"{offsets}: {self.pick(['i32', 'i64'])}[{outer.extent} + 1]")
        start = self.pick([f"{offsets}[{outer.name}]"] * 2 + ["0"])
        return Index(name, f"{start}..min({offsets}[{outer.name} + 1], {size})", size)

    def reduced_indices(self, scope, several):
        extents = [index.extent for index in scope.indices]
        if "N // G" in extents and self.chance(0.8):
            return [self.whole("G")]
        if scope.indices and self.chance(0.25):
            spans = ["-1..=1", "-1..=1", "0..2", "-3..=0", "-2..=2", "-4..=4", "0..30", "-20..50"]
            count = 2 if several and len(scope.indices) > 1 and self.chance(0.6) else 1
            return [Index(self.name("d"), self.pick(spans[: None if count == 1 else 6])) for _ in range(count)]
        if self.chance(0.15):
            return [self.ragged(scope)]
        unused = [size for size in self.sizes if size not in extents] or self.sizes
        sizes = [self.pick(unused if self.chance(0.7) else self.sizes)]
        if several and len(scope.indices) < 2 and self.chance(0.25):
            sizes = ["M", "N"]
        return [self.whole(size) for size in sizes]

    def combined(self, call, kind, scope, depth, clauses):
        """One item of a user-defined reduction or scan."""
        name = self.pick([name for name, combiner in COMBINERS.items() if combiner[1] == kind])
        self.functions[name], _, identity = COMBINERS[name]
        wide = self.pick(["f32"] if kind == "float" else ["i32", "i64"])
        items = ", ".join(f"{wide}({self.value(kind, scope, depth - 1)})" for _ in range(2))
        item = self.pick(["first", "second"])
        self.functions[item] = f"fn {item}((first, second)) = {item}"
        return f"{item}({call}({name}, ({items}){clauses}, identity={identity}))"

    def reduction(self, kind, scope, depth):
        how = self.pick(REDUCTIONS[kind])
        indices = self.reduced_indices(scope, several=not how.startswith("arg"))
        inner = replace(scope, indices=(*scope.indices, *indices), loops=scope.loops + 1)
        clauses = f" for {', '.join(map(str, indices))}"
        if self.chance(0.25):
            clauses += f" if {self.value('bool', inner.conditioned, 1)}"
        if " if " in clauses or not all(index.is_whole for index in indices):
            inner = inner.conditioned
        if kind != "bool" and self.chance(0.08):
            return self.combined("reduce", kind, inner, depth, clauses)
        of = self.pick(["float", "float", "int"]) if how.startswith("arg") else kind
        of = "bool" if (kind, how) == ("int", "sum") and self.chance(0.3) else of
        if how.endswith(("max", "min")) and len(indices) == 1 and self.chance(0.15):
            may_sort = all(index.is_whole for index in inner.indices)
            clauses += f", rank={self.pick(['1', '2', *['17'] * may_sort])}"
        return f"{how}({self.value(of, inner, depth)}{clauses})"

    def scan(self, kind, scope, depth):
        along = self.pick(scope.scannable)
        inner = replace(scope, loops=scope.loops + 1)
        clauses = f", along={along.name}" + ", reverse=true" * self.chance(0.3)
        if self.chance(0.2):
            clauses += f", reset={self.value('bool', inner, 1)}"
        if kind == "float" and self.chance(0.25):
            others = tuple(index for index in scope.indices if index != along and index.is_whole)
            clauses += f", init={self.operand(kind, Scope(others, loops=2), 0)}" * self.chance(0.5)
            factor = self.pick(["0.5", "{}", "sigmoid({})"]).format(self.leaf(kind, inner))
            return f"linrec({factor}, {self.value(kind, inner, depth)}{clauses})"
        clauses += ", exclusive=true" * self.chance(0.25)
        if self.chance(0.12):
            return self.combined("scan", kind, inner, depth, clauses)
        how = self.pick(["cumsum", "cumsum", "cumsum", "cummax", "cummin", "cumprod"])
        return f"{how}({self.value(kind, inner, depth)}{clauses})"
