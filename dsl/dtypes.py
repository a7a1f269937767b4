"""The language's scalar types."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from dslc.threads import cached_property

Number = bool | int | float


@dataclass(frozen=True, repr=False, eq=False)
class DType:
    """There is one object for each type."""

    name: str
    torch_name: str
    kind: Literal["bool", "int", "float"]
    size: int  # bytes
    largest: int | float  # the greatest finite value
    mantissa: int = 0  # stored fraction bits of a float
    held_as: DType | None = None  # for a type that the compiler knows only by its codes
    is_packed: bool = False  # two elements share a byte

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()  # the global that holds it

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def bits(self) -> int:
        return 4 if self.is_packed else 8 * self.size

    @property
    def is_coded(self) -> bool:
        return self.held_as is not None

    @property
    def storage(self) -> DType:
        return self.held_as or self

    @property
    def is_unsigned(self) -> bool:
        return self.kind == "bool" or self.name.startswith("u")

    @property
    def least_exponent(self) -> int:
        """Of a normal float."""
        return 2 - (1 << (self.bits - self.mantissa - 2))

    @property
    def widened(self) -> DType:
        """The type that operators compute in."""
        if self.size >= 4:
            return self
        return F32 if self.is_float else I32

    @cached_property
    def smallest(self) -> int | float:
        """The least finite value."""
        if self.is_float:
            return 2.0**-127 if self == F8E8M0 else -self.largest
        return 0 if self.is_unsigned else -self.largest - 1

    def convert(self, value: Number) -> Number:
        """What the language's cast to this type makes of a Python number."""
        if self.kind == "bool":
            return bool(value != 0)
        if self == F8E8M0:
            return math.nan if (code := self.code_of(F32._round(value))) == 255 else 2.0 ** (code - 127)
        if self == F4E2M1 and value != value:
            return self.largest
        if self.is_float:
            return self._round(value if self.size >= 4 else F32._round(value))
        if isinstance(value, float):
            return 0 if math.isnan(value) else int(min(max(value, self.smallest), self.largest))
        return (int(value) - int(self.smallest)) % (1 << self.bits) + int(self.smallest)

    def code_of(self, value: Number) -> int:
        """For f8e8m0, of any f32. For f4e2m1, of one of its values."""
        if self == F4E2M1:
            return (0, 0.5, 1, 1.5, 2, 3, 4, 6).index(abs(value)) + 8 * (math.copysign(1, value) < 0)
        if not 0 < value < math.inf:
            return 255
        fraction, exponent = math.frexp(value)
        return max(exponent + 126 + (fraction >= 0.75), 0)

    def _round(self, value: Number) -> float:
        if isinstance(value, int):
            # Rounded as an integer, since passing through a double would round twice.
            step = 1 << max(abs(value).bit_length() - self.mantissa - 1, 0)
            steps, rest = divmod(value, step)
            value = (steps + (2 * rest > step or (2 * rest == step and steps % 2 == 1))) * step
        elif math.isfinite(value) and self != F64:
            unit = math.ldexp(1.0, max(math.frexp(value)[1], self.least_exponent + 1) - self.mantissa - 1)
            value = math.copysign(round(value / unit) * unit, value)
        if abs(value) > self.largest:
            limit = self.largest if self in (F8E4M3, F4E2M1) else math.inf
            return float(limit if value > 0 else -limit)
        return float(value)


BOOL = DType("bool", "bool", "bool", 1, 1)
I8 = DType("i8", "int8", "int", 1, 2**7 - 1)
U8 = DType("u8", "uint8", "int", 1, 2**8 - 1)
I16 = DType("i16", "int16", "int", 2, 2**15 - 1)
I32 = DType("i32", "int32", "int", 4, 2**31 - 1)
I64 = DType("i64", "int64", "int", 8, 2**63 - 1)
F8E4M3 = DType("f8e4m3", "float8_e4m3fn", "float", 1, 448.0, 3)
F8E5M2 = DType("f8e5m2", "float8_e5m2", "float", 1, 57344.0, 2)
F16 = DType("f16", "float16", "float", 2, 65504.0, 10)
BF16 = DType("bf16", "bfloat16", "float", 2, float.fromhex("0x1.fep127"), 7)
F32 = DType("f32", "float32", "float", 4, float.fromhex("0x1.fffffep127"), 23)
F64 = DType("f64", "float64", "float", 8, float.fromhex("0x1.fffffffffffffp1023"), 52)

U16 = DType("u16", "uint16", "int", 2, 2**16 - 1, held_as=I16)
U32 = DType("u32", "uint32", "int", 4, 2**32 - 1, held_as=I32)
U64 = DType("u64", "uint64", "int", 8, 2**64 - 1, held_as=I64)
U4 = DType("u4", "uint8", "int", 1, 15, held_as=U8, is_packed=True)
I4 = DType("i4", "uint8", "int", 1, 7, held_as=U8, is_packed=True)
F4E2M1 = DType("f4e2m1", "float4_e2m1fn_x2", "float", 1, 6.0, 1, held_as=U8, is_packed=True)
F8E8M0 = DType("f8e8m0", "float8_e8m0fnu", "float", 1, 2.0**127, held_as=U8)

CODED = (U16, U32, U64, U4, I4, F4E2M1, F8E8M0)
DTYPES = (BOOL, I8, U8, I16, I32, I64, F8E4M3, F8E5M2, F16, BF16, F32, F64)
BY_NAME = {name: dtype for dtype in (*CODED, *DTYPES) for name in (dtype.name, dtype.torch_name)}
BY_NAME |= {"float8_e4m3": F8E4M3}
INTEGER_OF_SIZE = {1: I8, 2: I16, 4: I32, 8: I64}
