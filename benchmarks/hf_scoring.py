"""Measures `hf:` beside the version of commit a342ae6: speed, memory, answers and the forecast.

Each version runs in a process of its own, one after the other. The earlier one needs 19 GB.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any, cast

import torch
import typer

from benchmarks.search.small_tasks import ten_banking_labels
from loop.inference.classifier import Predictor
from loop.inference.session import Session
from loop.models.model import open_provider
from loop.models.providers.hf import HuggingFace
from loop.models.resolution import exact_name, resolve_model
from loop.runlog.derived import truth_of
from loop.runlog.reader import read_log
from loop.runlog.records import Item
from loop.task.loading import Task, load_task

ROOT, EARLIER, SMOLLM3 = Path(__file__).parents[1], "a342ae6", "HuggingFaceTB/SmolLM3-3B"
# Times the earlier version's rows a second, with AVX-512 and without.
LEAST_RATIOS = {"banking": (8, 3), "default": (5, 2)}
LEAST_AGREEMENT, MOST_F1_CHANGE, MOST_GIGABYTES, MOST_FORECAST_ERROR = 0.97, 0.01, 8, 0.3


def timed(source: Path, model_id: str, bodies: list[Any]) -> dict[str, Any]:
    """Runs the requests on the version whose code is in a folder."""
    module = "loop.models.providers.hf" + ("" if source == ROOT else ".provider")
    given = {"provider": f"{module}:HuggingFace", "model": model_id, "bodies": bodies}
    done = subprocess.run(
        [sys.executable, "-P", ROOT / "benchmarks" / "hf_worker.py"],
        input=json.dumps(given).encode(),
        env=os.environ | {"PYTHONPATH": str(source)},
        stdout=subprocess.PIPE,
        check=True,
    )
    measured: dict[str, Any] = json.loads(done.stdout)
    print(
        f"  {'today' if source == ROOT else EARLIER}: {measured['row_seconds']:.3f} s and "
        f"{measured['row_tokens']:.1f} tokens a row, {measured['gigabytes']:.1f} GB, and "
        f"{measured['first_seconds']:.0f} s to load, encode the prompt and answer two rows"
    )
    return measured


def bodies_of(task: Task, provider: HuggingFace, rows: int) -> list[Any]:
    """Returns the requests for some rows of C, in the order in which a client sends them."""
    predictor = Predictor.of(task.setup, resolve_model(f"hf:{provider.pinned_id}"), task.prompt, "")
    items = sorted(map(Item.of, task.rows["C"][:rows]), key=lambda item: item.text)
    return [provider.body(predictor.request(item)) for item in items]


def speed(task: Task, least: float, provider: HuggingFace, rows: int, earlier: Path) -> bool:
    bodies = bodies_of(task, provider, rows)
    forecast = provider.forecast(bodies, len(bodies)).seconds + provider.seconds_to_load()
    now, before = (
        timed(ROOT, provider.pinned_id, bodies),
        timed(earlier, bodies[0]["model"], bodies),
    )
    ratio = before["row_seconds"] / now["row_seconds"]
    taken = now["first_seconds"] + now["row_seconds"] * (len(bodies) - 2)
    same = sum(x == y for x, y in zip(now["answers"], before["answers"], strict=True))
    print(f"  {ratio:.1f} times the rows a second (target {least}), and {same} of {rows} the same")
    print(f"  the forecast was {forecast:.0f} s, and it took {taken:.0f} s")
    is_foreseen = abs(forecast - taken) <= MOST_FORECAST_ERROR * taken
    return bool(ratio >= least and now["gigabytes"] <= MOST_GIGABYTES and is_foreseen)


def agreement(provider: HuggingFace) -> bool:
    """Asks again about the rows of a run that version 0.2 made in float32."""
    log = read_log(ROOT / "tests" / "fixtures" / "format-3-hf" / "showcase.jsonl")
    step, axis = log.iterations[0], log.metadata.open_primary_axis()
    assert step.request and step.predictions
    rows = [row for own in log.metadata.scored_rows.values() for row in own]
    logged = [x for split in log.metadata.scored_rows for x in step.predictions[split][axis.name]]
    # Each axis is scored apart, so the others can be left out.
    request, system = (
        step.request | {"score": step.request["score"][:1]},
        step.request["messages"][0],
    )
    bodies = [request | {"messages": [system, {"role": "user", "content": x.text}]} for x in rows]
    answers = timed(ROOT, provider.pinned_id, bodies)["answers"]
    same = sum(x == y for x, y in zip(answers, logged, strict=True))
    objective, truth = log.metadata.open_objective(), truth_of(rows, axis)
    now, before = (objective.score(truth, each) for each in (answers, logged))
    print(f"  {same} of {len(rows)} the same, and macro-F1 {now:.3f} against {before:.3f}")
    return bool(same >= LEAST_AGREEMENT * len(rows) and abs(now - before) <= MOST_F1_CHANGE)


def on_server(task: Task, model: str, rows: int) -> None:
    """Times the same rows on another model, after one that fills the server's prompt cache."""
    predictor = Predictor.of(task.setup, resolve_model(model), task.prompt, "")
    first, *items = map(Item.of, task.rows["C"][:rows])
    with Session() as session:
        session.predict(predictor, [first])
        started = time.perf_counter()
        session.predict(predictor, items)
    print(f"  {model}: {(time.perf_counter() - started) / len(items):.3f} s a row")


def main(model: str = SMOLLM3, rows: int = 60, server: str | None = None) -> None:
    """`--model` may end in a precision, as in ID+int8. `--server openai:ID` is timed beside it."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LOOP_CACHE_DIR"], earlier = f"{scratch}/cache", Path(scratch, EARLIER)
        archive = subprocess.check_output(["git", "archive", EARLIER, "loop"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(earlier, filter="data")
        provider = cast(HuggingFace, open_provider(exact_name(resolve_model(f"hf:{model}"))))
        is_narrow = torch.backends.cpu.get_cpu_capability() != "AVX512"
        folders = ten_banking_labels(Path(scratch, "banking")), Path("defense-news")
        met = []
        for (name, least), folder in zip(LEAST_RATIOS.items(), folders, strict=True):
            print(f"{provider.pinned_id} on the {name} task")
            task = load_task(folder, 42)
            met.append(speed(task, least[is_narrow], provider, rows, earlier))
            if server:
                on_server(task, server, rows)
        if model.startswith(SMOLLM3):
            print("The rows of version 0.2's showcase")
            met.append(agreement(provider))
    sys.exit(not all(met))


if __name__ == "__main__":
    typer.run(main)
