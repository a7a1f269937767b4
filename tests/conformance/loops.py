"""Writes random `for` loops over `N`, whose passes hand on state in all the ways that the compiler tells apart."""

SHAPES = {"s": ["M"], "h": ["M", "3"], "q": [], "y": ["M", "N"], "w": ["N", "M", "3"], "c": ["M", "4"]}


class LoopWriter:
    """`names` has those of the tensors: `x` is read, `g` is made in the loop, and SHAPES has the others."""

    def __init__(self, random, names, is_float):
        self.pick = lambda options: options[random.randrange(len(options))]
        self.chance = lambda share: random.randrange(100) >= 100 - 100 * share
        self.names, self.is_float = names, is_float
        self.time = self.pick(["t"] * 3 + ["N - 1 - t"])
        self.before = "{} - {}" if self.time == "t" else "{} + {}"
        self.made = False

    def lines(self):
        starts = [
            f"{self.names[name]}[{at}] = {self.names['x']}.fill(1)[m, {last}]" for name, at, last in self.starts()
        ]
        body = [line for _ in range(self.pick([1, 2, 3, 4])) for line in self.statement()]
        ends = self.pick(["0..N"] * 3 + ["1..N", "0..=N - 2"])
        return [*starts, f"for t in {ends} {{", *(f"    {line}" for line in body), "}"]

    def starts(self):
        return [each for each in [("s", "m", "0"), ("h", "m, k", "k"), ("y", "m, n", "n + 1")] if self.chance(0.5)]

    def statement(self):
        names, time = self.names, self.time
        left, indices = self.pick(
            [
                *[(f"{names['s']}[m]", "m"), (f"{names['h']}[m, k]", "mk"), (f"{names['y']}[m, {time}]", "m")] * 3,
                (f"{names['h']}[m, {self.pick(['0', '2', 't % 3'])}]", "m"),
                (f"{names['w']}[{time}, m, k]", "mk"),
                (names["q"], ""),
                (f"{names['g']}[m]", "m"),
                (f"{names['c']}[m, clamp(i32({self.value('m', 1)}), 0, 3)]", "m"),
            ]
        )
        is_own, is_count = (left.startswith(f"{names[name]}[") for name in "gc")
        operator = "+=" if is_count or (not is_own and self.chance(0.2)) else "="
        line = f"{left} {operator} {'1' if is_count else self.value(indices, 2)}"
        if is_own and not self.made:
            line = f"{left} = {names['x']}[m, t] + {self.value(indices, 1)}"
        if self.chance(0.25):
            line = f"if {self.pick(['t > 1', 't % 2 == 0', f'{self.value(indices, 0)} > 0'])} {{ {line} }}"
        self.made |= is_own
        ranges = ", ".join({"m": "m in 0..M", "k": self.pick(["k in 0..3"] * 3 + ["k in 1..3"])}[i] for i in indices)
        return [f"forall {ranges} {{ {line} }}" if indices else line]

    def value(self, indices, depth):
        if depth:
            forms = ["({} + {})", "({} - {})", "max({}, {})", "min({}, {})", "where({} > 0, {}, 1)"]
            forms += ["tanh({} * {})"] * self.is_float
            return self.pick(forms).format(self.value(indices, depth - 1), self.value(indices, self.pick(range(depth))))
        names = self.names
        options = [names["q"], "t", f"{names['x']}.fill(2)[0, t]"]
        if "m" in indices:
            earlier = self.before.format(self.time, self.pick([1, 1, 2, 0, -1]))
            options += [f"{names['x']}[m, t]", f"{names['s']}[m]", f"{names['y']}.fill(3)[m, {earlier}]"] * 3
            options += [f"{names['h']}[m, {self.pick(['1', '(t + 1) % 3'])}]", *[f"{names['g']}[m]"] * 3 * self.made]
            options += [f"{self.pick(['sum', 'max'])}({names['h']}[m, j] for j)"]
            options += [f"{names['s']}.fill(0)[m + 1]"] * self.chance(0.2)  # which has to be written out
        if "k" in indices:
            options += [f"{names['h']}[m, k]", f"{names['h']}[m, (k + 1) % 3]", "k"] * 3
            options += [f"{names['w']}.fill(0)[{self.before.format(self.time, 1)}, m, k]"] * 2
        return self.pick(options)
