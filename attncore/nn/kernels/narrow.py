"""Matrix products whose weights fit in the fastest cache, a tile of registers at a time.

Libraries first copy their operands into blocks, which for such weights costs as much as the sums.
"""

from collections.abc import Iterator
from math import ceil

import torch
from torch import Tensor

from attncore.nn.kernels.jit import kernel
from attncore.nn.kernels.lanes import Array, Span, Value, Variable, if_above, loop, spans

# A tile's totals, with a row of weights and one input, must fit the registers.
_ROWS, _COLUMNS = (8, 32) if torch.backends.cpu.get_cpu_capability() == "AVX512" else (6, 16)
_PIECE = 256  # rows that are added up in turn; few, for the cache and for rounding


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """``a @ b + bias``, for a small ``b``."""
    out = a.new_empty(len(a), b.shape[1])
    _product(ceil(len(a) / _ROWS), a, b, bias, out)
    return out


def transposed_product(a: Tensor, b: Tensor) -> Tensor:
    """``a.T @ b``, for a small result."""
    pieces = a.new_empty(ceil(len(a) / _PIECE), a.shape[1], b.shape[1])
    _transposed_product(len(pieces), a, b, pieces)
    return pieces.sum(0)


@kernel
def _product(tile: Value, a: Array, b: Array, bias: Array | None, out: Array) -> None:
    rows = _rows(tile, a.length)
    for columns, totals in _tiles(b):
        for inner in loop(0, a.row[0]):
            for row, total in zip(rows, totals, strict=True):
                total.add(a[row, inner] * b[inner, columns])
        for row, total in zip(rows, totals, strict=True):
            out[row, columns] = total if bias is None else total + bias[columns]


@kernel
def _transposed_product(piece: Value, a: Array, b: Array, out: Array) -> None:
    first, stop = piece * _PIECE, (piece + 1) * _PIECE
    for tile in loop(0, ceil(a.row[0] / _ROWS)):
        rows = _rows(tile, a.row[0])
        for columns, totals in _tiles(b):
            for inner in loop(first, if_above(stop, a.length, a.length, stop)):
                for row, total in zip(rows, totals, strict=True):
                    total.add(a[inner, row] * b[inner, columns])
            for row, total in zip(rows, totals, strict=True):
                out[piece, row, columns] = total


def _rows(tile: Value, count: Value | int) -> list[Value]:
    """A tile's rows. The last tile repeats its last one."""
    rows = (tile * _ROWS + offset for offset in range(_ROWS))
    return [if_above(row, count - 1, count - 1, row) for row in rows]


def _tiles(b: Array) -> Iterator[tuple[Span, list[Variable]]]:
    """Each tile's columns of ``b``, and a total of 0 for each of its rows."""
    for columns in spans(b.row[0], _COLUMNS):
        yield columns, [Variable(columns.lanes) for _ in range(_ROWS)]
