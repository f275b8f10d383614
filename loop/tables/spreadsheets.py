from loop.tables.writing import Rows, table_bytes


def csv_bytes(rows: Rows) -> bytes:
    header, *rest = rows
    return table_bytes([*map(str, header)], rest)
