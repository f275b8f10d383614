"""Reads users' tables, in any format, into one shape: a header, and numbered rows of text."""

from loop.tables.formats.records import JsonCell
from loop.tables.reading import read_table, stream_table
from loop.tables.table import Line, Table, TableStream, column_key

__all__ = ["JsonCell", "Line", "Table", "TableStream", "column_key", "read_table", "stream_table"]
