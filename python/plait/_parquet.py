"""A Parquet file's column of text, in batches, through pyarrow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from plait._core import Error

_BATCH_BYTES = 1 << 20
_MAX_BATCH_ROWS = 8192


def read_column(path: str, column: str) -> Iterator[tuple[Any, float]]:
    """Arrow arrays, each with the fraction of the file that has been read.

    The column is checked at once, but the file is open only while it is being read.
    """
    with _opened(path) as file:
        schema = file.schema_arrow
    namesakes = [name for name in schema.names if name.lower() == column.lower()]
    if len(namesakes) == 1:
        column = namesakes[0]
    if column not in schema.names:
        raise Error(
            f"'{path}' has no column '{column}'; its columns are [{', '.join(schema.names)}]"
        )
    column_type = schema.types[schema.names.index(column)]
    if not _holds_text(column_type):
        raise Error(f"the column '{column}' of '{path}' needs strings, got {column_type}")
    return _batches(path, column)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise Error(f"reading '{path}' needs pyarrow: pip install pyarrow") from error
    try:
        # With a buffer, a row group is read page by page and not all at once.
        with pyarrow.OSFile(path) as source:
            yield pyarrow.parquet.ParquetFile(source, buffer_size=_BATCH_BYTES, pre_buffer=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise Error(f"cannot read '{path}' as Parquet: {error}") from None


def _holds_text(column_type: Any) -> bool:
    import pyarrow

    if pyarrow.types.is_dictionary(column_type):
        return _holds_text(column_type.value_type)
    kind = str(column_type).removeprefix("large_").removesuffix("_view")
    return kind in ("string", "binary", "null")


def _batches(path: str, column: str) -> Iterator[tuple[Any, float]]:
    import pyarrow

    with _opened(path) as file:
        metadata = file.metadata
        size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        rows = min(_BATCH_BYTES * metadata.num_rows // max(size, 1) + 1, _MAX_BATCH_ROWS)
        done = 0
        for batch in file.iter_batches(rows, columns=[column], use_threads=False):
            done += batch.num_rows
            yield batch.column(0), done / max(metadata.num_rows, 1)
    # Its allocator would keep some tens of megabytes all through the merging.
    pyarrow.default_memory_pool().release_unused()
