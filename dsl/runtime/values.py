"""Checks the values that a call gives by name: scalars, compile-time parameters and sizes."""

import difflib
import numbers
from collections.abc import Mapping, Sequence

from dslc.dtypes import BOOL, BY_NAME, CODED, DTYPES, F32, I64, DType, Number
from dslc.errors import ArgumentError
from dslc.program.signature import LEADING, Signature

Value = DType | Number

_KINDS = {"int": I64, "bool": BOOL}


def value_types(signature: Signature) -> dict[str, DType | None]:
    """A type for each name that takes a value, or None where the value is itself a dtype.

    A scalar whose type is a compile-time parameter is left out, since only binding tells what it is.
    """
    leading = [LEADING.name for p in signature.parameters + signature.outputs if LEADING in (p.shape or ())]
    types: dict[str, DType | None] = dict.fromkeys([*signature.sizes, *leading], I64)
    types |= {constant.name: _KINDS.get(constant.kind) for constant in signature.constants}
    return types | {p.name: p.dtype for p in signature.parameters if p.shape is None and isinstance(p.dtype, DType)}


def value_names(signature: Signature) -> list[str]:
    scalars = [parameter.name for parameter in signature.parameters if parameter.shape is None]
    return list(dict.fromkeys([*scalars, *value_types(signature)]))


def check_values(signature: Signature, given: Mapping[str, object]) -> dict[str, Value]:
    """The same values as the language holds them."""
    types = value_types(signature)
    checked: dict[str, Value] = {}
    for name, value in given.items():
        if name in types:
            dtype = types[name]
            checked[name] = as_dtype(name, value) if dtype is None else as_scalar(name, value, dtype)
        elif name in value_names(signature):
            checked[name] = _as_number(name, value, F32)
        else:
            raise ArgumentError(unknown_name(name, value_names(signature)))
    return checked


def share_defines(signatures: Sequence[Signature], defines: Mapping[str, object]) -> list[dict[str, object]]:
    """For each kernel, the defines that it has a name for. Each must suit at least one."""
    names = [value_names(signature) for signature in signatures]
    known = list(dict.fromkeys(name for own in names for name in own))
    if unknown := [name for name in defines if name not in known]:
        raise ArgumentError(unknown_name(unknown[0], known))
    parsed = {name: parse_value(value) if isinstance(value, str) else value for name, value in defines.items()}
    return [{name: value for name, value in parsed.items() if name in own} for own in names]


def unknown_name(name: str, known: list[str]) -> str:
    if close := difflib.get_close_matches(name, known, n=1):
        return f"nothing is called {name}; did you mean {close[0]}?"
    return f"nothing is called {name}" + (f"; the names that take a value are {', '.join(known)}" if known else "")


def as_dtype(name: str, value: object) -> DType:
    """From a DType, a torch dtype or a name."""
    if dtype := BY_NAME.get(str(value).removeprefix("torch.")):
        return dtype
    raise ArgumentError(
        f"{name}: expected one of the dtypes {' '.join(map(str, DTYPES + CODED))}, got {_describe(value)}"
    )


def as_scalar(name: str, value: object, dtype: DType) -> Number:
    """A float is rounded to `dtype`; an integer or a bool must fit."""
    number = _as_number(name, value, dtype)
    if not dtype.is_float and (isinstance(number, float) or not dtype.smallest <= number <= dtype.largest):
        raise ArgumentError(f"{name}: expected {_description_of(dtype)}, got {_describe(value)}")
    try:
        return dtype.convert(number)
    except OverflowError:
        raise ArgumentError(f"{name}: expected {_description_of(dtype)}, got an integer beyond every float") from None


def parse_value(text: str) -> Number | str:
    """A number or a bool as a command line spells it. Other text, such as a dtype's name, stays as it is."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for parse in (int, lambda digits: int(digits, 0), float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text


def _as_number(name: str, value: object, dtype: DType) -> Number:
    if isinstance(value, bool) or (type(value).__module__ == "numpy" and type(value).__name__ == "bool"):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise ArgumentError(f"{name}: expected {_description_of(dtype)}, got {_describe(value)}")


def _description_of(dtype: DType) -> str:
    if dtype.kind == "int":
        return f"an integer that fits {dtype}"
    return "a number" if dtype.is_float else "a bool"


def _describe(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    plain = value is None or isinstance(value, str | numbers.Number) or type(value).__name__ == "dtype"
    return repr(value) if plain else f"a {type(value).__name__}"
