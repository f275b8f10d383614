"""Reads Parquet through pyarrow, within limits: a few kilobytes of it can stand for gigabytes."""

import json
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from loop.errors import LoopError
from loop.installation import missing_extra
from loop.tables.formats.records import json_decoder, record_lines
from loop.tables.table import Line, Record, TableSource
from loop.tables.text_files import MAX_CELLS, MAX_ROW_CHARS, MAX_TABLE_CHARS, MAX_UNPACKED_BYTES

_BATCH_ROWS = 1024
# Each item of a list counts, and a column of embeddings has hundreds a row.
_MOST_VALUES = 5 * MAX_CELLS


def parquet_lines(source: TableSource) -> Generator[Line]:
    if missing := missing_extra("parquet"):
        raise LoopError(f"{source.path} is a Parquet file, which {missing}")
    import pyarrow

    try:
        yield from record_lines(source, partial(_records, source))
    except (pyarrow.ArrowException, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())[:200]
        raise source.unreadable("Parquet file", cause) from None


def _records(source: TableSource) -> Iterator[tuple[int, Record]]:
    from pyarrow import parquet

    decoder, chars = json_decoder(source), 0
    with source.open_bytes() as file:
        metadata = parquet.read_metadata(file)
        _refuse_if_oversized(source, metadata)
        _note_class_names(source, metadata)
        # A repeated text stays one text until its row is reached and counted.
        texts = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
        reader = parquet.ParquetFile(file, metadata=metadata, read_dictionary=texts)
        for number, row in enumerate(_rows(reader), 1):
            if sum(map(_text_bytes, row.values())) > 4 * MAX_ROW_CHARS:
                raise source.row_too_long(number)
            values = {name: cell.as_py() for name, cell in row.items()}
            line = json.dumps(values, ensure_ascii=False, default=_as_text)
            chars += len(line)
            if len(line) > MAX_ROW_CHARS:
                raise source.row_too_long(number)
            if chars > MAX_TABLE_CHARS and not source.streamed:
                raise source.table_too_large(number, f"{MAX_TABLE_CHARS:,} characters")
            yield number, decoder.decode(line)


def _rows(reader: Any) -> Iterator[Record]:
    for group in range(reader.num_row_groups):
        for batch in reader.iter_batches(_BATCH_ROWS, [group], use_threads=False):
            names = batch.schema.names
            for cells in zip(*batch.columns, strict=True):
                yield dict(zip(names, cells, strict=True))


def _text_bytes(cell: Any) -> int:
    """Counts the bytes that a cell's texts will take once each repeat of one is a copy."""
    import pyarrow

    if not cell.is_valid:
        return 0
    if isinstance(cell, pyarrow.DictionaryScalar):
        return len(cell.value.as_buffer()) if isinstance(cell.value, pyarrow.BinaryScalar) else 0
    if isinstance(cell, pyarrow.StructScalar):
        return sum(map(_text_bytes, cell.values()))
    if isinstance(cell, pyarrow.ListScalar) and not pyarrow.types.is_primitive(cell.values.type):
        return sum(map(_text_bytes, cell.values))
    return 0


def _refuse_if_oversized(source: TableSource, metadata: Any) -> None:
    """Checks the sizes in the metadata. In a stream, only each row group must fit."""
    source.check_row_count(metadata.num_rows, 0)
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    sizes = [group.total_byte_size for group in groups]
    most = MAX_UNPACKED_BYTES if source.streamed else MAX_TABLE_CHARS
    if (max(sizes, default=0) if source.streamed else sum(sizes)) > most:
        raise LoopError(f"{source.path} unpacks to over {most // 2**20:,} MiB")
    for group in groups:
        if any(group.column(at).num_values > _MOST_VALUES for at in range(group.num_columns)):
            raise LoopError(f"{source.path} has a column of over {_MOST_VALUES:,} values")


def _note_class_names(source: TableSource, metadata: Any) -> None:
    """Notes the names of a Hugging Face data set's labels, which its rows hold as codes."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        features = json.loads(metadata.metadata[b"huggingface"])["info"]["features"]
        source.hints.names.update(class_names(features))


def class_names(features: Mapping[str, Any], prefix: str = "") -> dict[str, list[str]]:
    """Finds the names of the codes in a data set's features, by column or by dotted path."""
    found = {}
    for column, feature in features.items():
        while isinstance(feature, list) or (isinstance(feature, dict) and "feature" in feature):
            feature = feature[0] if isinstance(feature, list) else feature["feature"]
        if isinstance(feature, dict) and isinstance(feature.get("names"), list):
            found[f"{prefix}{column}"] = [*map(str, feature["names"])]
        elif isinstance(feature, dict):
            found |= class_names(feature, f"{prefix}{column}.")
    return found


def _as_text(value: object) -> str:
    """Converts what JSON cannot hold. Some writers do not mark their strings as text."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
