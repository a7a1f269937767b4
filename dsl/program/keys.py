"""Signed integers that are least for the values that would win a `max` or a `min` first."""

from dslc.dtypes import I32, I64, INTEGER_OF_SIZE, U32, U64
from dslc.program.build import bitcast, cast, const, op, unnamed
from dslc.program.expr import Expr, Op


class Keys:
    """They have no more `bits` than the type from which `term` was widened."""

    def __init__(self, term: Expr, *, descending: bool) -> None:
        self._term, self._descending = term, descending
        self._source = _before_widening(term)
        self.bits = self._source.dtype.bits
        self.dtype = I64 if self.bits > I32.bits else I32
        self.lowest = const(-1 << (self.bits - 1), self.dtype)
        self.highest = op("not", self.lowest)
        has_room = self._source.dtype.is_float or self.bits < self.dtype.bits
        self.spare = const(self.dtype.largest, self.dtype) if has_room else None  # above the key of any value
        self._offset = self.lowest if self._source.dtype.is_unsigned else const(0, self.dtype)

    def of_values(self) -> Expr:
        """`value` undoes these."""
        source = self._source
        if not source.dtype.is_float:
            word = bitcast(source, self.dtype) if source.dtype in (U32, U64) else cast(source, self.dtype)
            return self._directed(op("add", word, self._offset))
        ordered = self._mirrored(cast(bitcast(source, INTEGER_OF_SIZE[source.dtype.size]), self.dtype))
        return op("where", op("isnan", self._term), self.lowest, self._directed(ordered))

    def of_places(self) -> Expr:
        """Both zeros get one key, so that they tie."""
        if not self._source.dtype.is_float:
            return self.of_values()
        return op("where", op("eq", self._term, 0), self._directed(const(0, self.dtype)), self.of_values())

    def value(self, key: Expr) -> Expr:
        dtype, key = self._source.dtype, self._directed(key)
        if dtype.is_float:
            return cast(bitcast(cast(self._mirrored(key), INTEGER_OF_SIZE[dtype.size]), dtype), self._term.dtype)
        return cast(op("sub", key, self._offset), self._term.dtype)

    def _directed(self, key: Expr) -> Expr:
        return op("not", key) if self._descending else key

    def _mirrored(self, word: Expr) -> Expr:
        return op("xor", word, op("and", op("shr", word, self.dtype.bits - 1), self.highest))


def _before_widening(term: Expr) -> Expr:
    match unnamed(term):
        case Op(name="cast", args=(source,)) if source.dtype.widened == term.dtype:
            return term if source.dtype.is_float and source.dtype.is_coded else source
    return term
