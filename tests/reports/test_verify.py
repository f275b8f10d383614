import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from benchmarks.made_up_runs import MadeUpRun
from loop.errors import LoopError
from loop.reports.verification import verify
from loop.runlog.reader import read_log
from tests.runlog.logs import FROZEN_LOG, records_of, save

CLAIMS = {
    "score": (
        "scores",
        "guardrails",
        "confusion_stats",
        "delta_macro_f1",
        "overfitting_gap_a_vs_c",
    ),
    "decision": ("parent", "done_signal", "best_iteration", "final_iteration", "iteration"),
    "prompt": ("prompt", "start_prompt", "prompt_diff"),
    "row": ("rows", "split_hashes", "failures_read"),
}
SIGNALS = ["threshold", "plateau", "budget_iterations", "budget_tokens", "proposer_failed"]


def leaves(holder, key):
    value = holder[key]
    if isinstance(value, dict | list):
        for inner in value if isinstance(value, dict) else range(len(value)):
            yield from leaves(value, inner)
    else:
        yield holder, key


def other_values(key, value):
    if key == "done_signal":
        return [signal for signal in SIGNALS if signal != value]
    if isinstance(value, str):
        return [f"{value}!", f"!{value}"]
    return [1] if value is None else [value + step for step in (-1, 1, 1e-6)]


def first_problem(folder, records):
    try:
        return verify(read_log(save(folder / "run.jsonl", records))).mismatch
    except LoopError as error:
        return error


@pytest.mark.parametrize("kind", CLAIMS)
@settings(max_examples=100)
@given(data=st.data())
def test_changing_any_one_claim_fails(tmp_path_factory, kind, data):
    records = records_of(FROZEN_LOG)
    fields = [(record, name) for record in records for name in CLAIMS[kind] if name in record]
    places = data.draw(st.sampled_from([found for f in fields if (found := list(leaves(*f)))]))
    holder, key = places[data.draw(st.integers(0, len(places) - 1))]
    holder[key] = data.draw(st.sampled_from(other_values(key, holder[key])))
    assert first_problem(tmp_path_factory.mktemp("log"), records)


@given(data=st.data())
def test_changing_a_prediction_that_moves_a_score_fails(tmp_path_factory, data):
    records = records_of(FROZEN_LOG)
    line = data.draw(st.sampled_from([n for n, r in enumerate(records, 1) if "predictions" in r]))
    split, axis = (
        data.draw(st.sampled_from("ABC")),
        data.draw(st.sampled_from([*records[0]["axes"]])),
    )
    table, answers = records[0]["rows"][split], records[line - 1]["predictions"][split][axis]
    at = data.draw(st.integers(0, len(table) - 1))
    assume(label := table[at]["labels"].get(axis))
    answers[at] = None if answers[at] == label else label
    assert first_problem(tmp_path_factory.mktemp("log"), records).line == line


@pytest.mark.parametrize("policy", ["last", "best", "pareto"])
def test_every_policy_verifies_and_another_does_not(tmp_path, policy):
    run = MadeUpRun(edits=6)
    run.gain = run.loss = 0.3
    run.metadata = run.metadata.model_copy(update={"policy": policy})
    records = records_of(run.write(tmp_path / "run.jsonl"))
    assert first_problem(tmp_path, records) is None
    records[0]["policy"] = "best" if policy == "last" else "last"
    assert first_problem(tmp_path, records).field == "parent"


def test_a_run_cannot_go_on_past_its_stop(tmp_path):
    records = [record for record in records_of(FROZEN_LOG) if record["type"] != "run_resumed"]
    assert "after the stop" in first_problem(tmp_path, records).problem


@pytest.mark.parametrize(
    ("ending", "is_justified"),
    [
        ({"done_signal": "budget_tokens", "shortfall": 7001}, True),
        ({"done_signal": "budget_tokens", "shortfall": 7000}, False),
        ({"done_signal": "budget_cost", "shortfall": 99}, False),
        ({"done_signal": "plateau"}, False),
        ({"done_signal": "proposer_failed"}, False),
        (
            {
                "done_signal": "proposer_failed",
                "rejected_proposals": [{"reason": "x", "stage": "reply"}],
            },
            True,
        ),
    ],
)
def test_a_stop_in_mid_round_needs_its_cause(tmp_path, ending, is_justified):
    records = records_of(MadeUpRun(edits=1).write(tmp_path / "run.jsonl"))
    records[0] |= {"iteration_cap": 8, "token_budget": 10_000}
    records[2]["done_signal"] = None
    records[3] |= ending | {"total_tokens_spent": 3000}
    assert (first_problem(tmp_path, records) is None) == is_justified


def test_the_command_names_the_first_mismatch_and_its_own_limits(tmp_path, cli):
    passed = cli("verify", FROZEN_LOG)
    assert passed.returncode == 0 and "cannot prove that the named model" in passed.stdout
    records = records_of(FROZEN_LOG)
    records[2]["scores"]["C"]["accuracy"] = records[-1]["final_iteration"] = 0
    failed = cli("verify", save(tmp_path / "run.jsonl", records))
    assert failed.returncode == 1 and "line 3, scores.C.accuracy" in failed.stderr
