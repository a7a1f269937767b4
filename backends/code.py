"""Python expressions as text, with no more parentheses than they need."""

from dataclasses import dataclass
from itertools import groupby

# Python's operators, loosest first.
PRECEDENCE = (
    ("or",),
    ("and",),
    ("not",),
    ("<", "<=", ">", ">=", "==", "!="),
    ("|",),
    ("^",),
    ("&",),
    ("<<", ">>"),
    ("+", "-"),
    ("*", "/", "//", "%"),
)
LEVELS = {symbol: level for level, symbols in enumerate(PRECEDENCE) for symbol in symbols}
UNARY = len(PRECEDENCE)
ATOM = UNARY + 1
_LEAST_PATTERN = 1 << 22  # below it, a number is more likely a size


@dataclass(frozen=True)
class Code:
    text: str
    level: int = ATOM  # of its loosest operator

    def __str__(self) -> str:
        return self.text

    def at(self, level: int) -> str:
        """The text, to stand where nothing looser than `level` may."""
        return self.text if self.level >= level else f"({self.text})"


def infix(left: Code, symbol: str, right: Code) -> Code:
    level = LEVELS[symbol]
    # Comparisons would chain. Their operands with & | ^ get parentheses too, since C binds those the other way.
    least = (LEVELS["<<"],) * 2 if level == LEVELS["<"] else (level, level + 1)
    return Code(f"{left.at(least[0])} {symbol} {right.at(least[1])}", level)


def prefix(symbol: str, operand: Code) -> Code:
    if symbol == "not":
        return Code(f"not {operand.at(LEVELS['not'])}", LEVELS["not"])
    return Code(symbol + operand.at(UNARY), UNARY)


def integer_text(value: int) -> str:
    """In hexadecimal if it is a large number whose digits repeat more that way, as a mask's do."""
    decimal, digits = str(abs(value)), f"{abs(value):X}"
    is_pattern = abs(value) >= _LEAST_PATTERN and len(list(groupby(digits))) < len(list(groupby(decimal)))
    return "-" * (value < 0) + (f"0x{digits}" if is_pattern else decimal)


def call(function: str, *arguments: object) -> Code:
    return Code(f"{function}({', '.join(map(str, arguments))})")
