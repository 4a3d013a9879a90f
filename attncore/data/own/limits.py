"""How much a file may hold. Each limit is checked before the memory is spent."""

from typing import Any

from attncore.errors import UserError

LIMITS = {
    "MB": 256,  # of a file, after unpacking
    "rows": 15_000_000,
    "columns": 50_000,
    "cells": 30_000_000,  # of a table that is not text, which may be packed far more tightly
    "cells of text": 2**27,  # once short rows are padded
}


def check_limit(count: float, what: str) -> None:
    if count > LIMITS[what]:
        raise UserError(f"it holds more than the limit of {LIMITS[what]:,} {what}")


def check_bytes(size: int) -> None:
    check_limit(size / 2**20, "MB")


def check_parquet(file: Any) -> None:
    """Repeated text is stored once, so its size shows only as it is read, a few rows at a time."""
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    chunks = [[group.column(i) for i in range(group.num_columns)] for group in groups]
    check_limit(file.metadata.num_rows, "rows")
    check_limit(sum(c.num_values for each in chunks for c in each), "cells")
    check_bytes(sum(c.total_uncompressed_size for each in chunks for c in each))
    size, most = 0, LIMITS["MB"] * 2**20
    for place, group in enumerate(groups):
        for chunk in (c for c in chunks[place] if "BYTE_ARRAY" in c.physical_type):
            largest_row = chunk.total_uncompressed_size * (chunk.num_values - group.num_rows + 1)
            if largest_row > 4 * most:
                raise UserError(f"{chunk.path_in_schema} has too many lists of text; leave it out")
            rows = max(most // 4 // max(largest_row, 1), 1)
            for batch in file.iter_batches(rows, [place], [chunk.path_in_schema], False):
                column = batch.column(0)
                if hasattr(column, "dictionary"):  # pandas' categories stay packed in Arrow
                    column = column.dictionary_decode()
                check_bytes(size := size + column.nbytes)
