"""The reply cache: every paid answer, who paid for it, and the batches that were submitted."""

import hashlib
import json
import sqlite3
import threading
import time
from dataclasses import dataclass
from typing import Any

from loop.errors import LoopError
from loop.folders import cache_folder
from loop.models.messages import Reply
from loop.models.provider import Body
from loop.runlog.records import Usage

CACHE_VERSION = 1

_TABLES = (
    """CREATE TABLE IF NOT EXISTS replies (
        key TEXT NOT NULL, payer TEXT NOT NULL, text TEXT NOT NULL, finish TEXT NOT NULL,
        usage TEXT NOT NULL, seconds REAL, cost REAL, PRIMARY KEY (key, payer))""",
    "CREATE INDEX IF NOT EXISTS replies_by_payer ON replies (payer)",
    """CREATE TABLE IF NOT EXISTS batches (
        number INTEGER PRIMARY KEY, keys TEXT NOT NULL, submitted REAL NOT NULL, batch_id TEXT,
        collected INTEGER NOT NULL DEFAULT 0)""",
)


def reply_key(endpoint: str, body: Body, sample: int) -> str:
    # Keys stay in their order: the order of a schema's properties changes a model's answer.
    return hashlib.sha256(json.dumps([endpoint, body, sample]).encode()).hexdigest()


@dataclass(frozen=True)
class OpenBatch:
    number: int
    keys: list[str]
    submitted: float
    batch_id: str | None
    """`None` if the provider's answer to the submission never arrived."""


class ReplyCache:
    """Safe across threads and processes. Each write is committed before it returns."""

    def __init__(self) -> None:
        self.path = cache_folder() / "replies.sqlite3"
        self._lock = threading.Lock()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(
                self.path, timeout=30, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise LoopError(f"cannot open the reply cache {self.path}: {error}") from None
        if (version := self._run("PRAGMA user_version")[0][0]) > CACHE_VERSION:
            raise LoopError(f"{self.path} has the newer format {version}; upgrade loop-replay")
        for statement in ("PRAGMA journal_mode = WAL", "PRAGMA synchronous = NORMAL", *_TABLES):
            self._run(statement)
        self._run(f"PRAGMA user_version = {CACHE_VERSION}")

    def get(self, key: str, payer: str) -> Reply | None:
        """Where two runs paid for one request at once, each gets its own reply back."""
        found = self._run(
            "SELECT text, finish, usage, seconds, cost FROM replies WHERE key = ? "
            "ORDER BY payer = ? DESC, rowid LIMIT 1",
            key,
            payer,
        )
        if not found:
            return None
        text, finish, usage, seconds, cost = found[0]
        return Reply(text, finish, Usage.model_validate_json(usage), seconds, cost)

    def put(self, key: str, payer: str, reply: Reply) -> None:
        usage = reply.usage.model_dump_json()
        values = (key, payer, reply.text, reply.finish, usage, reply.seconds, reply.cost)
        self._run("INSERT OR IGNORE INTO replies VALUES (?, ?, ?, ?, ?, ?, ?)", *values)

    def paid_by(self, payer: str) -> tuple[Usage, float]:
        paid = self._run("SELECT usage, cost FROM replies WHERE payer = ?", payer)
        usage = sum((Usage.model_validate_json(usage) for usage, _ in paid), Usage())
        return usage, sum(cost or 0 for _, cost in paid)

    def announce_batch(self, keys: list[str]) -> OpenBatch:
        """Called before submitting, so that a crash cannot hide a batch."""
        submitted = time.time()
        insert = "INSERT INTO batches (keys, submitted) VALUES (?, ?) RETURNING number"
        ((number,),) = self._run(insert, json.dumps(keys), submitted)
        return OpenBatch(number, keys, submitted, None)

    def name_batch(self, number: int, batch_id: str) -> None:
        self._run("UPDATE batches SET batch_id = ? WHERE number = ?", batch_id, number)

    def close_batch(self, number: int) -> None:
        self._run("UPDATE batches SET collected = 1, keys = '[]' WHERE number = ?", number)

    def open_batches(self) -> list[OpenBatch]:
        found = self._run(
            "SELECT number, keys, submitted, batch_id FROM batches WHERE NOT collected"
        )
        return [OpenBatch(number, json.loads(keys), at, name) for number, keys, at, name in found]

    def known_batch_ids(self) -> set[str]:
        return {name for (name,) in self._run("SELECT batch_id FROM batches") if name}

    def close(self) -> None:
        self._db.close()

    def _run(self, statement: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._db.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise LoopError(f"cannot use the reply cache {self.path}: {error}") from None
