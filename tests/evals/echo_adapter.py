"""A third party's adapter, which knows only the protocol: `echo_adapter.py FAULT REQUEST FOLDER`.

Its output is the case's inputs, and it scores 1 unless the prompt or the model's name holds the
case's id. A case named `flaky` fails its even trials.
"""

import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

fault, request_path, folder = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
request = json.loads(request_path.read_text(encoding="utf-8"))
metrics = request["required_metrics"]
KEY = os.environ.get("SERVICE_TOKEN", "")


def trial(model, case, number):
    missed = case["case_id"] in f"{request['prompt']['template']} {model}"
    missed = missed or (case["case_id"] == "flaky" and number % 2 == 0)
    scores = {name: float(not missed) for name in metrics}
    if "latency" in metrics:
        scores["latency"] = 100 + number + len(request["prompt"]["template"])
    output = "no idea" if missed else " ".join(map(str, case["inputs"].values()))
    return {"trial_id": number, "output": output, "evaluator_outputs": scores}


cases = [
    {
        "case_id": case["case_id"],
        "model_id": model,
        "per_trial_outputs": [trial(model, case, n + 1) for n in range(request["trials"])],
    }
    for model in request["model_matrix"]
    for case in request["cases"]
]
scores = [each["evaluator_outputs"] for case in cases for each in case["per_trial_outputs"]]
means = {name: sum(each[name] for each in scores) / len(scores) for name in metrics}
manifest = {
    "execution_mode": "measured",
    "status": "completed",
    "input_refs": {},
    "resolved_digests": {key: value for key, value in request.items() if key.endswith("_digest")},
    "timestamps": {"started_at": "2026-01-01T00:00:00Z", "completed_at": "2026-01-01T00:00:01Z"},
    "harness_identifier": "echo",
    "harness_version": "1.0.0",
    "model_ids": request["model_matrix"],
    "sampling_config": request["sampling_config"],
    "environment": {},
    "total_cost": 0.5,
}
(folder / "trace.txt").write_bytes(b"trace")
artifact = {"uri": "trace.txt", "digest": "sha256:" + hashlib.sha256(b"trace").hexdigest()}
trials, first_metric = cases[0]["per_trial_outputs"], next(iter(metrics))
files = {
    "run_manifest.json": manifest,
    "scorecard.json": {"normalized_metrics": means, "metric_definitions": metrics},
    "artifact_refs.json": {"references": {"trace": artifact}},
}


def beside_the_run(uri):
    (folder.parent / "trace.txt").write_bytes(b"trace")
    (folder / "link.txt").symlink_to(folder.parent / "trace.txt")
    (folder / "up").symlink_to(folder.parent)
    artifact["uri"] = uri


def start_children():
    sleep = ["sleep", "60"]
    children = [subprocess.Popen(sleep, start_new_session=apart) for apart in (False, True)]
    Path("children.tmp").write_text(" ".join(str(child.pid) for child in children))
    Path("children.tmp").rename("children")
    time.sleep(60)


def leak():
    print(KEY, "." * 1985)
    sys.exit(f"denied: {KEY}")


FAULTS = {
    "none": lambda: None,
    "changed request": lambda: request_path.write_text(json.dumps(request | {"thresholds": {}})),
    "wrong model": lambda: manifest.update(model_ids=["other"]),
    "wrong model in a case": lambda: cases[0].update(model_id="other"),
    "wrong digest": lambda: manifest["resolved_digests"].update(prompt_digest="sha256:" + "0" * 64),
    "wrong adapter": lambda: manifest.update(harness_identifier="other"),
    "wrong version": lambda: manifest.update(harness_version="9"),
    "wrong sampling": lambda: manifest.update(sampling_config={"temperature": 1}),
    "wrong unit": lambda: metrics[first_metric].update(unit="percent"),
    "not measured": lambda: manifest.update(execution_mode="dry_run"),
    "old status": lambda: manifest.update(status="success"),
    "unknown manifest key": lambda: manifest.update(mood="good"),
    "no cost": lambda: manifest.pop("total_cost"),
    "missing file": lambda: files.pop("scorecard.json"),
    "own verdict": lambda: files.update({"evaluation.json": {"status": "pass"}}),
    "missing case": cases.pop,
    "duplicate case": lambda: cases.append(cases[0]),
    "unknown case": lambda: cases[0].update(case_id="other"),
    "missing trial": trials.pop,
    "duplicate trial": lambda: trials[1].update(trial_id=1),
    "missing output": lambda: trials[0].pop("output"),
    "missing score": scores[0].clear,
    "extra score": lambda: scores[0].update(bonus=1),
    "nan score": lambda: scores[0].update({first_metric: float("nan")}),
    "infinite score": lambda: scores[0].update({first_metric: float("inf")}),
    "huge score": lambda: scores[0].update({first_metric: 10**400}),
    "boolean score": lambda: scores[0].update({first_metric: True}),
    "text score": lambda: scores[0].update({first_metric: "1"}),
    "wrong mean": lambda: means.update({first_metric: means[first_metric] - 1e-9}),
    "artifact above": lambda: beside_the_run("../trace.txt"),
    "artifact absolute": lambda: beside_the_run(str(folder.parent / "trace.txt")),
    "artifact link": lambda: beside_the_run("link.txt"),
    "artifact in linked folder": lambda: beside_the_run("up/trace.txt"),
    "artifact changed": lambda: (folder / "trace.txt").write_bytes(b"other"),
    "crash": lambda: print("out of luck", file=sys.stderr),
    "hang": start_children,
    "leak": leak,
    "key as output": lambda: trials[0].update(output="x" * 70 + KEY),
    "key as model": lambda: cases[0].update(model_id=KEY),
    "flood": lambda: [print("chatter " * 10_000) for _ in range(200)],
}
FAULTS[fault]()
for name, value in files.items():
    (folder / name).write_text(json.dumps(value))
(folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
sys.exit(7 if fault == "crash" else 0)
