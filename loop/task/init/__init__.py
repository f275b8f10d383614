"""`loop init`: from a table and some flags to a task folder."""
