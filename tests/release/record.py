"""Writes tests/fixtures/release-1. Run it only with the code of commit 995c6e3 on the path."""

import json
import os
import sqlite3
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import loop
from loop.models import client
from tests.fake_api import Fails, FakeApi
from tests.release import surface
from tests.release.surface import FIXTURES, MODELS, RECORDED

WRITER = ["LogWriter.add_iteration", "LogWriter.finish", "LogWriter.close"]
# The baseline, a proposal, and half of the first edit's pass.
CALLS_BEFORE_THE_CUT = 37


def save(name, value):
    (RECORDED / name).write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def record_cut_run(name, model, folder):
    log = RECORDED / f"cut-{name}.jsonl"
    with FakeApi() as api:
        os.environ.update(api.environment, LOOP_CACHE_DIR=str(folder / name))
        api.script = lambda _: Fails(503) if len(api.calls) > CALLS_BEFORE_THE_CUT else None
        with (
            suppress(loop.LoopError),
            patch.object(client, "reply_key", wraps=client.reply_key) as keyed,
        ):
            loop.run(
                FIXTURES / "task-1",
                model=model,
                out=log,
                max_iterations=1,
                concurrency=1,
                retries=0,
            )
        cache = sqlite3.connect(folder / name / "replies.sqlite3")
        bodies = surface.classifier_bodies(api)[:-1]
        stored = {key for (key,) in cache.execute("SELECT key FROM replies")}
        hashed = {client.reply_key(*call.args): call.args for call in keyed.call_args_list}
        keys = {key: json.dumps(hashed[key]).replace(api.url, "URL") for key in sorted(stored)}
        save(f"cut-{name}.json", {"bodies": bodies, "keys": keys, "cache": [*cache.iterdump()]})


def main(folder):
    RECORDED.mkdir()
    os.environ["LOOP_CACHE_DIR"] = str(folder)
    finished = RECORDED / "finished.jsonl"
    loop.run(FIXTURES / "task-1", model="local:words", out=finished, target=2, max_iterations=3)
    surface.lay_out(folder)
    functions = [name for name in loop.__all__ if name != "LoopError"] + WRITER
    report, preview = loop.report(finished), loop.check(FIXTURES / "task-1")
    recorded = {
        "flags": surface.flags(),
        "functions": {name: surface.arguments(surface.public(name)) for name in functions},
        "endings": [surface.ending(command, folder) for command in surface.COMMANDS],
        "split_hashes": {name: split.hash for name, split in preview.splits.items()},
        "report": {"verdict": report.verdict, "delta": report.delta, "interval": report.interval},
    }
    save("surface.json", recorded)
    for name, model in MODELS.items():
        record_cut_run(name, model, folder)
    for lock in RECORDED.glob(".*.lock"):
        lock.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
