"""The one notion of "the same row", for splits, comparisons and the audit. It reads no label."""

from loop.tables.same_row.clusters import GROUP_SEPARATOR, PlainRow, cluster, group_names, same_as

__all__ = ["GROUP_SEPARATOR", "PlainRow", "cluster", "group_names", "same_as"]
