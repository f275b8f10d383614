"""What outside programs can see of the product. `record.py` saved it at the release."""

import inspect
import io
import json
import shlex
import shutil
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest
import typer.main

import loop
from loop.cli.main import app as loop_app
from loop.cli.main import main
from site_builder.cli import app as site_app

FIXTURES = Path(__file__).parent.parent / "fixtures"
RECORDED = FIXTURES / "release-1"
MODELS = {"anthropic": "anthropic", "openai": "openai:toy"}

# In this order, in one folder: later commands use what earlier ones wrote.
COMMANDS = """
init task/train.csv --out made --label topic --text text
init task/train.csv --out made --label topic
check task --json --model anthropic
run task --model local:words --max-iterations 1 --out new.jsonl
run task --no-such-flag
resume gone.jsonl
classify parcel --task task --model local:words
report run.jsonl --json
verify run.jsonl --json
verify altered.jsonl --json
report altered.jsonl
export run.jsonl --format promptops --out exported
scaffold .
validate
digest promptops/suites/triage.yaml
eval triage --output-dir first --json
eval nothing --json
eval triage --no-such-flag
quick-eval triage-smoke --json
baseline first first
baseline first first
gate first --baseline first --policy triage --json
gate stored/promptops/runs/candidate --json
compare first first --json
score output.txt passing.json
score output.txt failing.json
score output.txt unknown.json
""".strip().splitlines()


def flags():
    """Command -> each option's spelling or argument's place -> whether it is required."""
    return {
        f"{program} {name}": {
            spelling: parameter.required
            for place, parameter in enumerate(command.params)
            for spelling in (
                parameter.opts if parameter.param_type_name == "option" else [f"argument {place}"]
            )
        }
        for program, app in (("loop", loop_app), ("loop-site", site_app))
        for name, command in typer.main.get_command(app).commands.items()
    }


def arguments(function):
    return [
        {"name": p.name, "kind": p.kind.name, "required": p.default is p.empty}
        for p in inspect.signature(function).parameters.values()
        if not p.name.startswith("_") and p.kind is not p.VAR_KEYWORD
    ]


def public(name):
    found = loop
    for part in name.split("."):
        found = getattr(found, part)
    return found


def lay_out(folder):
    shutil.copytree(FIXTURES / "task-1", folder / "task")
    shutil.copytree(FIXTURES / "evals-1", folder / "stored")
    log = (RECORDED / "finished.jsonl").read_text(encoding="utf-8")
    files = {
        "run.jsonl": log,
        "altered.jsonl": log.replace('"final_iteration":', '"final_iteration":9'),
        "output.txt": "yes",
        "passing.json": '[{"type": "equals", "value": "yes"}]',
        "failing.json": '[{"type": "equals", "value": "never"}]',
        "unknown.json": '[{"type": "rhymes", "value": "yes"}]',
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


def ending(command, folder):
    """The exit code, and the path of every key in the JSON that was printed."""
    printed, argv = io.StringIO(), ["loop", *shlex.split(command)]
    with (
        chdir(folder),
        redirect_stdout(printed),
        patch.object(sys, "argv", argv),
        pytest.raises(SystemExit) as done,
    ):
        main()
    is_json = "--json" in command or command.startswith(("classify", "score"))
    keys = key_paths(json.loads(printed.getvalue())) if is_json else ()
    return {"command": command, "code": done.value.code or 0, "keys": sorted(set(keys))}


def key_paths(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from key_paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")


def classifier_bodies(api):
    """As text, since the order of a schema's properties changes a model's answer."""
    sent = (call.body for call in api.calls if not call.is_proposal)
    return [json.dumps(dict(sorted(body.items()))) for body in sent]
