"""Numbers, vectors, arrays and loops that write LLVM code when Python runs them.

A kernel is a Python function of these. It runs once for each shape of its rows, so heads and
widths are plain integers in it, ``if`` and ``for`` over them unroll, and a row stays in registers
across a ``loop``. LLVM lowers the vectors to whatever SIMD the processor has.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partialmethod
from math import factorial, prod

from llvmlite import ir

INT, FLOAT, _INT32 = ir.IntType(64), ir.FloatType(), ir.IntType(32)
BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder")


class Value:
    """An integer, a float, or a vector of floats. In arithmetic, a float stands for every lane."""

    def __init__(self, code: ir.Value) -> None:
        self._code = code

    def code(self) -> ir.Value:
        return self._code

    def _apply(self, name: str, other: Value | float) -> Value:
        builder, (a, b) = BUILDER.get(), _alike(self, other)
        if a.type == INT:
            return Value(getattr(builder, name)(a, b))
        # A multiply and an add may fuse. NaN and infinity are kept.
        return Value(getattr(builder, f"f{name}")(a, b, flags=("contract",)))

    __add__ = __radd__ = partialmethod(_apply, "add")
    __mul__ = __rmul__ = partialmethod(_apply, "mul")
    __sub__ = partialmethod(_apply, "sub")
    __truediv__ = partialmethod(_apply, "div")


class Variable(Value):
    """A vector that a ``loop`` may change."""

    def __init__(self, lanes: int, initial: float = 0.0) -> None:
        kind = ir.VectorType(FLOAT, lanes)
        with BUILDER.get().goto_entry_block():
            self._place = BUILDER.get().alloca(kind)
        BUILDER.get().store(kind([initial] * lanes), self._place)

    def code(self) -> ir.Value:
        return BUILDER.get().load(self._place)

    def set(self, value: Value) -> None:
        BUILDER.get().store(value.code(), self._place)

    def add(self, value: Value) -> None:
        self.set(self + value)


@dataclass(frozen=True)
class Span:
    """``size`` places from ``start``, read as a vector of ``lanes`` whose spare ones are 0."""

    start: Value | int
    size: int
    lanes: int

    def __iter__(self) -> Iterator[Value | int]:
        return (self.start + offset for offset in range(self.size))


Index = Value | int | Span
Number = Value | float


class Array:
    """A contiguous tensor. Its last index may be a ``Span``; an axis of size 1 stands for all."""

    def __init__(self, address: ir.Value, length: Value, row: tuple[int, ...]) -> None:
        self._address, self.length, self.row = address, length, row  # its shape is length, *row

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Value:
        pointer, span = self._locate(index)
        found = BUILDER.get().load(pointer, align=4)
        if span:
            found = _pick(found, [min(lane, span.size) for lane in range(span.lanes)])
        return Value(found)

    def __setitem__(self, index: Index | tuple[Index, ...], value: Value) -> None:
        pointer, span = self._locate(index)
        code = _pick(value.code(), range(span.size)) if span else value.code()
        BUILDER.get().store(code, pointer, align=4)

    def ahead(self, place: Value, steps: int) -> Value:
        """The entry that many steps on from ``place``, or near the end, that at ``place``."""
        return self[if_above(self.length, place + steps, place + steps, place)]

    def prefetch(self, index: tuple[Index, ...], floats: int = 1) -> None:
        """Ask for the cache lines of that many floats from ``index`` on, which need not exist."""
        builder, first = BUILDER.get(), self._locate(index)[0]
        hint = [_INT32(0), _INT32(3), _INT32(1)]  # to be read, soon, as data
        signature = ir.FunctionType(ir.VoidType(), [FLOAT.as_pointer(), *[_INT32] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
        for offset in range(0, floats, 16):
            builder.call(function, [builder.gep(first, [INT(offset)]), *hint])

    def _locate(self, index: Index | tuple[Index, ...]) -> tuple[ir.Value, Span | None]:
        builder, indices = BUILDER.get(), index if isinstance(index, tuple) else (index,)
        pointer, span = self._address, indices[-1] if isinstance(indices[-1], Span) else None
        for axis, (at, size) in enumerate(zip(indices, (None, *self.row), strict=True)):
            if size != 1:
                offset = (at.start if isinstance(at, Span) else at) * prod(self.row[axis:])
                pointer = builder.gep(pointer, [_integer(offset)])
        if span:
            pointer = builder.bitcast(pointer, ir.VectorType(FLOAT, span.size).as_pointer())
        return pointer, span


def loop(start: Value | int, stop: Value | int) -> Iterator[Value]:
    """``range(start, stop)`` in the compiled code. Python passes through its body once."""
    builder = BUILDER.get()
    before, (test, body, after) = builder.block, [builder.append_basic_block() for _ in range(3)]
    builder.branch(test)
    builder.position_at_end(test)
    count = builder.phi(INT)
    count.add_incoming(_integer(start), before)
    builder.cbranch(builder.icmp_signed("<", count, _integer(stop)), body, after)
    builder.position_at_end(body)
    yield Value(count)
    count.add_incoming(builder.add(count, INT(1)), builder.block)
    builder.branch(test)
    builder.position_at_end(after)


def power_of_two(size: int) -> int:
    """The lanes for that size. LLVM takes any other vector apart at the end of a block."""
    return 1 << (size - 1).bit_length()


def spans(total: int, most: int) -> Iterator[Span]:
    """A loop over ``range(total)`` in spans of at most ``most``, all with the same lanes."""
    whole, rest = divmod(total, most)
    lanes = power_of_two(min(total, most))
    for count in loop(0, whole) if whole > 1 else range(whole):
        yield Span(count * most, most, lanes)
    if rest:
        yield Span(whole * most, rest, lanes)


def sums(vectors: Sequence[Value], lanes: int) -> Value:
    """A vector of the sum of each one's lanes, for at most four vectors of the same size."""
    builder, codes = BUILDER.get(), [each.code() for each in vectors]

    def add(a: ir.Value, b: ir.Value, left: Iterable[int], right: Iterable[int]) -> ir.Value:
        return builder.fadd(_pick(a, left, b), _pick(a, right, b))

    def fold(a: ir.Value, lanes: int) -> ir.Value:
        while (half := a.type.count // 2) >= lanes:
            a = add(a, a, range(half), range(half, 2 * half))
        return a

    codes = [fold(each, 8) for each in codes]
    if (count := codes[0].type.count) < 4:
        codes, count = [_pick(each, [min(i, count) for i in range(4)]) for each in codes], 4
    # Neighbours are added within each block of four lanes, where shuffles are cheap.
    even = [block + i for block in range(0, count, 4) for i in (0, 2, count, count + 2)]
    for _ in range(2):
        pairs = zip(codes[::2], [*codes[1::2], codes[-1]], strict=False)
        codes = [add(a, b, even, [i + 1 for i in even]) for a, b in pairs]
    return Value(_pick(fold(codes[0], 4), range(lanes)))


def if_above(a: Number, b: Number, then: Number, otherwise: Number) -> Value:
    """Per lane, ``then`` where ``a > b``, and ``otherwise`` elsewhere and for NaN."""
    builder, codes = BUILDER.get(), _alike(a, b, then, otherwise)
    compare = builder.icmp_signed if codes[0].type == INT else builder.fcmp_ordered
    return Value(builder.select(compare(">", *codes[:2]), *codes[2:]))


def exp(x: Value) -> Value:
    """``e ** x`` for a vector of ``x <= 0``: a power of two, times a Taylor series of the rest."""
    builder, shifter = BUILDER.get(), 1.5 * 2**23 + 127  # leaves an exponent in the low bits
    shifted = x * 1.4426950408889634 + shifter
    twos = shifted - shifter
    rest = x - twos * 0.693359375 + twos * 2.12194440e-4  # ln 2 in two parts, the first exact
    series = rest * (1 / factorial(7)) + 1 / factorial(6)
    for degree in range(5, -1, -1):
        series = series * rest + 1 / factorial(degree)
    floats = shifted.code().type
    bits = ir.VectorType(_INT32, floats.count)
    power = builder.shl(builder.bitcast(shifted.code(), bits), bits([23] * floats.count))
    return if_above(-87, x, 0, series * Value(builder.bitcast(power, floats)))


def _integer(value: Value | int) -> ir.Value:
    return value.code() if isinstance(value, Value) else INT(value)


def _pick(vector: ir.Value, lanes: Iterable[int], more: ir.Value | None = None) -> ir.Value:
    """Those lanes of ``vector``. Past its end come those of ``more``, or zeros."""
    places = list(lanes)
    mask = ir.VectorType(_INT32, len(places))(places)
    return BUILDER.get().shuffle_vector(vector, more or vector.type(None), mask)


def _alike(*values: Value | float) -> list[ir.Value]:
    """The values' code in one type: a vector, if any of them is one."""
    codes = [value.code() if isinstance(value, Value) else value for value in values]
    kinds = [code.type for code in codes if isinstance(code, ir.Value)]
    kind = next((each for each in kinds if isinstance(each, ir.VectorType)), kinds[0])

    def widened(code: ir.Value | float) -> ir.Value:
        if not isinstance(code, ir.Value):
            return kind([float(code)] * kind.count if isinstance(kind, ir.VectorType) else code)
        if code.type == kind:
            return code
        return _pick(BUILDER.get().insert_element(kind(None), code, _INT32(0)), [0] * kind.count)

    return [widened(code) for code in codes]
