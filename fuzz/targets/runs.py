"""What a run reads: its task file, its labels, its log, a prompt's cues and a model's words."""

import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import loop
from fuzz.target import FIXTURES, Target, as_text, saved
from loop.axes.reply_parser import split_list
from loop.inference.template import RequestTemplate
from loop.models.embedders import read_cues
from loop.optimize.feedback import proposal_in
from loop.runlog.setup import ClassifierSetup

_TASK = FIXTURES / "task-1"
_MORE_SETTINGS = b"""
[objective]
name = "f_beta"
label = "billing"
beta = 2
floors = { login = { recall = 0.5 } }
[reply]
format = "json"
max_tokens = 50
[axes.extra]
role = "tracked"
kind = "multi"
separator = ";"
labels = ["a", "b"]
reply_field = "result.extra"
"""
_AXES = {
    "topic": {"role": "primary", "labels": ["spam", "not spam", "7"]},
    "tags": {"role": "tracked", "kind": "multi", "labels": ["a", "b"], "reply_field": "x.tags"},
    "stars": {"role": "tracked", "kind": "ordinal", "labels": ["1", "2"], "reply_pattern": r"(\d)"},
}
_REPLIES = [
    b'<think>hm</think>So:\n```json\n{"topic": "Not spam", "x": {"tags": ["a"]}, "stars": 2}```',
    b"**Answer:** not spam.",
    json.dumps({"revised_prompt": "- a: b", "rationale": "why", "edit_summary": "what"}).encode(),
]
_PROMPT = b'Sort.\n- spam: offers; prizes\n  more\n"win now" -> spam, a\nIt is not spam if 7.\n'


def _task_files() -> list[bytes]:
    plain = (_TASK / "task.toml").read_bytes()
    return [plain, plain + _MORE_SETTINGS]


def _check_task(content: bytes, folder: Path) -> None:
    if not (folder / "train.csv").exists():
        shutil.copytree(_TASK, folder, dirs_exist_ok=True)
    # No seed has a URL and no mutation can spell the key, so nothing is ever downloaded.
    saved(content, folder / "task.toml")
    loop.check(folder, model="anthropic").to_dict()


def _logs() -> list[bytes]:
    patterns = ("release-1/finished.jsonl", "*.jsonl", "format-2/*.jsonl")
    paths = [path for pattern in patterns for path in sorted(FIXTURES.glob(pattern))]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run.jsonl")
        loop.run(_TASK, model="local:words", max_iterations=2, held_out="end", out=out)
        return [path.read_bytes() for path in (out, *paths)]


def _read_log(content: bytes, folder: Path) -> None:
    path = saved(content, folder / "run.jsonl")
    loop.verify(path).to_dict()
    json.dumps(loop.report(path).to_dict(), allow_nan=False, ensure_ascii=False).encode()


@cache
def _call_format(reply_format: str) -> RequestTemplate:
    settings = {"axes": _AXES, "reply": {"format": reply_format}}
    return RequestTemplate(ClassifierSetup.model_validate(settings))


def _read_answer(content: bytes, _: Path) -> None:
    text = as_text(content)
    for reply_format in ("schema", "text"):
        _call_format(reply_format).read(text)
    json.dumps(vars(proposal_in(text)), ensure_ascii=False).encode()


def _read_cues(content: bytes, _: Path) -> None:
    read_cues(as_text(content), _call_format("schema").axes)


def _read_label_cell(content: bytes, _: Path) -> None:
    "".join(split_list(as_text(content)) + split_list(as_text(content), ";")).encode()


TARGETS = {
    "label-cell": Target(lambda: [b'["a", "b", 7]', b"['a', 'b']", b"a; b, c"], _read_label_cell),
    "task-file": Target(_task_files, _check_task),
    "log": Target(_logs, _read_log),
    "answer": Target(lambda: _REPLIES, _read_answer),
    "prompt-cues": Target(lambda: [_PROMPT], _read_cues),
}
