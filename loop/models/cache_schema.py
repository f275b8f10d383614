"""The tables of the reply cache, and the migration that an older file gets once, on opening."""

from collections.abc import Callable
from typing import Any

CACHE_VERSION = 2

# A new file starts empty in this form too. In `calls`, a row without a key answers nothing.
_VERSION_1 = (
    """CREATE TABLE IF NOT EXISTS replies (
        key TEXT NOT NULL, payer TEXT NOT NULL, text TEXT NOT NULL, finish TEXT NOT NULL,
        usage TEXT NOT NULL, seconds REAL, cost REAL)""",
    """CREATE TABLE IF NOT EXISTS calls (
        key TEXT, payer TEXT NOT NULL, text TEXT NOT NULL, finish TEXT NOT NULL,
        usage TEXT NOT NULL, seconds REAL, cost REAL, tool_calls TEXT NOT NULL)""",
    "CREATE INDEX IF NOT EXISTS calls_by_key ON calls (key)",
    "CREATE INDEX IF NOT EXISTS calls_by_payer ON calls (payer)",
    """CREATE TABLE IF NOT EXISTS batches (
        number INTEGER PRIMARY KEY, keys TEXT NOT NULL, submitted REAL NOT NULL, batch_id TEXT,
        collected INTEGER NOT NULL DEFAULT 0)""",
    "CREATE TABLE IF NOT EXISTS batch_payers (number INTEGER PRIMARY KEY, payer TEXT NOT NULL)",
)
# `replies` holds a server's failure as an empty or half-written reply, or as a truncated one with
# little output. Those were paid for, so they stay, but without a key.
_IS_FAILURE = """
    finish = 'complete' AND (trim(text, char(9, 10, 13, 32)) = ''
        OR ltrim(text, char(9, 10, 13, 32)) LIKE '{%' AND text NOT LIKE '%}%')
    OR finish = 'truncated' AND json_extract(usage, '$.output_tokens') < 64"""
_TO_VERSION_2 = (
    f"""INSERT INTO calls SELECT CASE WHEN {_IS_FAILURE} THEN NULL ELSE key END,
        payer, text, finish, usage, seconds, cost, '[]' FROM replies""",
    "DROP TABLE replies",
    "ALTER TABLE batches ADD COLUMN payer TEXT NOT NULL DEFAULT ''",
    "UPDATE batches SET payer = p.payer FROM batch_payers AS p WHERE p.number = batches.number",
    "DROP TABLE batch_payers",
    "ALTER TABLE calls ADD COLUMN served_model TEXT",
    "ALTER TABLE calls ADD COLUMN probabilities TEXT",
    "ALTER TABLE calls ADD COLUMN reasoning TEXT NOT NULL DEFAULT ''",
    # A model's calls up to this one were answered before it changed.
    "CREATE TABLE model_changes (model TEXT PRIMARY KEY, last_call INTEGER NOT NULL)",
)


def upgrade(run: Callable[[str], list[Any]]) -> None:
    """Inside a transaction, so that a file is in one format or the other."""
    if run("PRAGMA user_version")[0][0] < CACHE_VERSION:
        for statement in (*_VERSION_1, *_TO_VERSION_2):
            run(statement)
    run(f"PRAGMA user_version = {CACHE_VERSION}")
