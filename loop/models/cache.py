"""The reply cache: every paid call, who paid for it, and the batches that were submitted.

A file in an older format is migrated once, when it is opened.
"""

import hashlib
import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from loop.errors import LoopError
from loop.installation import cache_folder
from loop.models.messages import Reply, ToolCall
from loop.models.providers.protocol import Body
from loop.runlog.setup import Usage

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
_LOCK_WAIT_SECONDS = 5
_REMEDY = "set LOOP_CACHE_DIR to a folder that you can write"


def upgrade(run: Callable[[str], list[Any]]) -> None:
    """Brings a cache to the current format. The caller must hold a transaction."""
    if run("PRAGMA user_version")[0][0] < CACHE_VERSION:
        for statement in (*_VERSION_1, *_TO_VERSION_2):
            run(statement)
    run(f"PRAGMA user_version = {CACHE_VERSION}")


class CacheError(LoopError):
    """The cache is locked, full or damaged."""


def reply_key(endpoint: str, body: Body, sample: int) -> str:
    """Returns the hash under which the reply to a request is stored."""
    # Keys stay in their order: the order of a schema's properties changes a model's answer.
    return hashlib.sha256(json.dumps([endpoint, body, sample]).encode()).hexdigest()


@dataclass(frozen=True)
class PaidCall:
    """A reply to be stored, with the run that paid for it."""

    key: str | None
    """This is `None` if the reply is not to be used again."""
    payer: str
    reply: Reply


@dataclass(frozen=True)
class CachedReply:
    number: int
    """This is the call's place among all calls, to compare with `last_call`."""
    payer: str
    reply: Reply


@dataclass(frozen=True)
class OpenBatch:
    """A batch that was submitted, or was about to be, and has not been collected."""

    number: int
    keys: list[str]
    submitted: float
    batch_id: str | None
    """This is `None` if the provider's answer to the submission never arrived."""
    payer: str


class ReplyCache:
    """Stores replies in SQLite. Threads and processes can share it, and each write commits."""

    def __init__(self) -> None:
        self.path = cache_folder() / "replies.sqlite3"
        self._lock = threading.RLock()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(
                self.path, _LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise CacheError(
                f"cannot open the reply cache {self.path}: {error}; {_REMEDY}"
            ) from None
        if (version := self._run("PRAGMA user_version")[0][0]) > CACHE_VERSION:
            raise LoopError(f"{self.path} has the newer format {version}; upgrade loop-replay")
        self._run("PRAGMA journal_mode = WAL")
        self._run("PRAGMA synchronous = NORMAL")
        # It always writes, so that a locked cache shows before anything is paid for.
        with self._transaction():
            upgrade(self._run)

    def get(self, key: str, payer: str, model: str = "") -> CachedReply | None:
        """Looks a reply up. If two runs paid for one request, each gets its own reply back."""
        found = self._run(
            "SELECT rowid, payer, text, finish, usage, seconds, cost, tool_calls, served_model, "
            "probabilities, reasoning FROM calls WHERE key = ? "
            "AND rowid > coalesce((SELECT last_call FROM model_changes WHERE model = ?), 0) "
            "ORDER BY payer = ? DESC, rowid LIMIT 1",
            *(key, model, payer),
        )
        return CachedReply(found[0][0], found[0][1], _reply(*found[0][2:])) if found else None

    def retire(self, model: str) -> None:
        """Takes every reply that this model has given so far out of use."""
        self._run("INSERT OR REPLACE INTO model_changes VALUES (?, ?)", model, self.last_call())

    def put(self, calls: Sequence[PaidCall], *, waits: bool = True) -> None:
        """Stores all of these calls or none. Without `waits`, a locked cache fails at once."""
        with self._transaction(waits):
            self._insert(calls)

    def forget(self, keys: Iterable[str]) -> None:
        """Takes these replies out of use. What they cost still counts."""
        with self._transaction():
            for key in keys:
                self._run("UPDATE calls SET key = NULL WHERE key = ?", key)

    def discard(self, payer: str) -> None:
        """Erases a payer's answers, which were free and kept only until their job was done."""
        self._run("UPDATE calls SET key = NULL, text = '' WHERE payer = ?", payer)

    def paid_by(self, payer: str) -> tuple[Usage, float]:
        return _total(self._run("SELECT usage, cost FROM calls WHERE payer = ?", payer))

    def last_call(self) -> int:
        """Returns the number of the latest call, as a mark for `paid_since`."""
        return int(self._run("SELECT coalesce(max(rowid), 0) FROM calls")[0][0])

    def paid_since(self, mark: int) -> tuple[Usage, float]:
        """Adds up the calls since a mark, by anyone who uses this cache."""
        return _total(self._run("SELECT usage, cost FROM calls WHERE rowid > ?", mark))

    def announce_batch(self, keys: list[str], payer: str) -> OpenBatch:
        """Records a batch before it is submitted, so that a crash cannot hide it."""
        submitted = time.time()
        insert = "INSERT INTO batches (keys, submitted, payer) VALUES (?, ?, ?) RETURNING number"
        with self._transaction():
            ((number,),) = self._run(insert, json.dumps(keys), submitted, payer)
        return OpenBatch(number, keys, submitted, None, payer)

    def name_batch(self, number: int, batch_id: str) -> None:
        self._run("UPDATE batches SET batch_id = ? WHERE number = ?", batch_id, number)

    def close_batch(self, number: int, calls: Sequence[PaidCall]) -> None:
        """Stores a batch's calls once, however many runs collect it."""
        close = "UPDATE batches SET collected = 1, keys = '[]' WHERE number = ? AND NOT collected"
        with self._transaction():
            if self._run(f"{close} RETURNING number", number):
                self._insert(calls)

    def open_batches(self) -> list[OpenBatch]:
        found = self._run(
            "SELECT number, keys, submitted, batch_id, payer FROM batches WHERE NOT collected"
        )
        return [OpenBatch(number, json.loads(keys), *rest) for number, keys, *rest in found]

    def known_batch_ids(self) -> set[str]:
        return {name for (name,) in self._run("SELECT batch_id FROM batches") if name}

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _insert(self, calls: Sequence[PaidCall]) -> None:
        for call in calls:
            reply = call.reply
            self._run(
                "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(call.key, call.payer, reply.text, reply.finish, reply.usage.model_dump_json()),
                *(reply.seconds, reply.cost, json.dumps([vars(each) for each in reply.tool_calls])),
                *(reply.served_model, json.dumps(reply.probabilities), reply.reasoning),
            )

    @contextmanager
    def _transaction(self, waits: bool = True) -> Iterator[None]:
        with self._lock:
            self._run(f"PRAGMA busy_timeout = {_LOCK_WAIT_SECONDS * 1000 if waits else 0}")
            self._run("BEGIN IMMEDIATE")
            try:
                yield
                self._run("COMMIT")
            finally:
                if self._db.in_transaction:
                    self._run("ROLLBACK")

    def _run(self, statement: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._db.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            remedy = f"; {_REMEDY}" if "readonly" in str(error) or "open" in str(error) else ""
            raise CacheError(f"cannot use the reply cache {self.path}: {error}{remedy}") from None


def _total(paid: list[tuple[str, float | None]]) -> tuple[Usage, float]:
    usage = sum((Usage.model_validate_json(usage) for usage, _ in paid), Usage())
    return usage, sum(cost or 0 for _, cost in paid)


def _reply(
    text: str,
    finish: Any,
    usage: str,
    seconds: float | None,
    cost: float | None,
    tool_calls: str,
    served_model: str | None,
    probabilities: str | None,
    reasoning: str,
) -> Reply:
    calls = tuple(ToolCall(**call) for call in json.loads(tool_calls))
    return Reply(
        text,
        finish,
        Usage.model_validate_json(usage),
        seconds,
        cost,
        calls,
        served_model=served_model,
        probabilities=json.loads(probabilities or "{}"),
        reasoning=reasoning,
    )
