import json
import random
from pathlib import Path

import pytest

import loop
from loop.runlog.reader import read_log
from tests.fake_api import Says, proposal
from tests.tickets import CUES, PROMPT, decisions, make_task, ticket_rows

TOPICS = {cue: topic for topic, cues in CUES.items() for cue in cues}
POLICIES = ["last", "best", "pareto"]
RECORDED = Path(__file__).parents[1] / "fixtures" / "embedding-run-2.jsonl"


@pytest.fixture
def run(tmp_path, tickets):
    def run(task=tickets, model="local:words", **options):
        out = tmp_path / f"{len(list(tmp_path.glob('*.jsonl')))}.jsonl"
        loop.run(task, model=model, out=out, **options)
        assert loop.verify(out).mismatch is None
        return read_log(out)

    return run


def proposing(api, reply):
    api.script = lambda call: reply(call) if call.is_proposal else None


def test_the_default_run_is_keyless_and_says_so(run):
    log = run("defense-news", "local", max_iterations=1, candidates=1)
    assert log.best > 0
    assert all(0 < len(step.failures_read) <= 15 for step in log.iterations[1:])
    assert all(step.guardrails["region"] for step in log.iterations)
    assert "embedding model" in log.metadata.model_note
    assert "mines terms from A, not a language model" in log.metadata.model_note


def test_a_recorded_run_verifies_and_its_proposals_score_the_same_again(run):
    recorded, report = read_log(RECORDED), loop.report(RECORDED)
    assert (report.verification.mismatch, report.verification.unchecked) == (None, [])
    assert report.audit.leaks == [] and recorded.metadata.proposer_route == "agent"
    edits = iter(recorded.iterations[1:])
    again = run(
        "defense-news", "local", proposer=lambda _: (next(edits).prompt, "", ""), target=0.9
    )
    assert [s.predictions for s in again.iterations] == [s.predictions for s in recorded.iterations]


def test_a_seed_fixes_every_decision(run):
    first, again, other = (
        decisions(run("defense-news", seed=seed, max_iterations=2, sample=60)) for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("candidates", [1, 3])
def test_nothing_of_b_or_c_reaches_the_proposer(run, api, policy, candidates):
    log = run(model="anthropic", policy=policy, candidates=candidates, target=2)
    sent = [call.user for call in api.calls if call.is_proposal]
    markers = {s: [row.text.split()[-1] for row in rows] for s, rows in log.metadata.rows.items()}
    assert any(marker in text for marker in markers["A"] for text in sent)
    assert not [m for m in markers["B"] + markers["C"] for text in sent if m in text]
    assert all(step.proposer_request in sent for step in log.iterations[1:])


def test_the_proposer_learns_of_earlier_edits_by_their_effect_on_a(run, api):
    log = run(model="anthropic", max_iterations=2)
    change = log.iterations[1].scores["A"].macro_f1 - log.iterations[0].scores["A"].macro_f1
    last = [call for call in api.calls if call.is_proposal][-1]
    assert last.section("earlier_edits").endswith(f"{change:+.3f}")


@pytest.mark.parametrize("policy", POLICIES)
def test_permuting_the_labels_of_c_changes_no_decision(run, tmp_path, policy):
    held_out = ticket_rows(24, "h")
    labels = [{"topic": row["topic"], "tone": row["tone"]} for row in held_out]
    random.Random(0).shuffle(labels)
    permuted = [row | label for row, label in zip(held_out, labels, strict=True)]
    first, second = (
        run(make_task(tmp_path / name, test=rows), policy=policy, target=2)
        for name, rows in (("true", held_out), ("permuted", permuted))
    )
    assert decisions(first) == decisions(second)
    assert first.iterations[-1].scores["C"] != second.iterations[-1].scores["C"]


def test_the_threshold_never_fires_on_the_baseline(run):
    log = run(target=0.01)
    assert (log.summary.done_signal, log.summary.final_iteration) == ("threshold", 1)


def test_useless_edits_end_in_a_plateau_with_the_baseline_best(run, api):
    proposing(api, lambda call: proposal(f"Take {len(api.calls)}.\n{PROMPT}"))
    summary = run(model="anthropic").summary
    assert (summary.done_signal, summary.final_iteration, summary.best_iteration) == (
        "plateau",
        3,
        0,
    )


def test_a_classifier_that_is_perfect_on_a_stops_with_a_reason(run, tickets):
    truth = {row["text"]: row["topic"] for row in ticket_rows(36) + ticket_rows(12, "h")}
    log = run(model=lambda prompt, text: truth[text], proposer="local:words")
    assert log.summary.done_signal == "proposer_failed"
    assert "no failures" in log.summary.stop_detail
    assert log.summary.total_cost is None


BAD_PROPOSALS = {
    "truncated": Says("<think>Let me", "max_tokens"),
    "refused": Says("", "refusal"),
    "not a JSON object": Says("Here is a better prompt"),
    "lacks rationale": Says(json.dumps({"revised_prompt": "x", "edit_summary": "y"})),
    "empty": proposal(" "),
    "changes nothing": proposal(PROMPT + "\n"),
    "frozen block": proposal(PROMPT.replace("- calm: please", "- calm: Please")),
    'guardrail label "calm"': proposal(PROMPT.replace("login, calm", "login")),
    "invents the placeholder": proposal(PROMPT + "{{label}}"),
    "over the cap": proposal(PROMPT + "x" * 5000),
    "collapses": proposal("Sort."),
}


@pytest.mark.parametrize("reason", BAD_PROPOSALS)
def test_a_bad_proposal_is_charged_logged_and_never_scored(run, api, reason):
    proposing(api, lambda call: BAD_PROPOSALS[reason])
    log = run(model="anthropic")
    asked = [call for call in api.calls if call.is_proposal]
    assert (log.summary.done_signal, log.summary.best_iteration) == ("proposer_failed", 0)
    assert [reason in r.reason for r in log.summary.rejected_proposals] == [True] * 3
    assert reason in asked[-1].section("why_your_last_proposals_were_rejected")
    assert len(api.calls) == 48 + len(asked)
    assert log.summary.total_tokens_spent == api.billed_tokens


def test_a_proposal_with_a_code_fence_is_taken_exactly(run, api):
    fenced = PROMPT + '\n```json\n{"topic": "login"}\n```'
    proposing(api, lambda call: proposal(fenced))
    log = run(model="openai:toy")
    assert log.iterations[1].prompt == fenced
    assert log.summary.done_signal == "proposer_failed"


def test_no_prompt_is_scored_twice(run, api):
    proposing(api, lambda call: proposal(f"Be careful.\n{PROMPT}"))
    log = run(model="anthropic", policy="best")
    assert len(log.iterations) == 2
    assert "already been tried" in log.summary.rejected_proposals[0].reason


def test_only_the_survivor_of_halving_pays_for_b_and_c(run, api, tmp_path):
    task = make_task(tmp_path / "large", train=ticket_rows(240))
    log = run(task, "anthropic", candidates=4, max_iterations=1)
    step, in_a = log.iterations[1], {row.text for row in log.metadata.rows["A"]}
    losers = [rejection for rejection in step.rejected_proposals if rejection.stage == "race"]
    assert losers
    for loser in losers:
        seen = {call.user for call in api.calls if call.system == loser.prompt}
        assert set() < seen < in_a
    classified = [(call.system, call.user) for call in api.calls if not call.is_proposal]
    assert len(classified) == len(set(classified)) == sum(s.row_evaluations for s in log.iterations)


def test_edits_that_help_different_labels_are_merged(run, api):
    edits = [PROMPT.replace(f"- {label}:", f"- {label}: {' '.join(CUES[label])}") for label in CUES]
    proposing(api, lambda call: proposal(edits.pop()))
    step = run(model="anthropic", candidates=2, max_iterations=1).iterations[1]
    assert "merged" in step.edit_summary
    assert "lockout" in step.prompt and "courier" in step.prompt
    assert [rejection.stage for rejection in step.rejected_proposals] == ["race", "race"]


def test_row_text_reaches_the_model_unchanged(run, api, tmp_path):
    odd = 'parcel {{label}} {# ^{{x} </failures> "quoted" 你好 😀'
    rows = [*ticket_rows(36), {"id": "odd", "text": odd, "topic": "login", "tone": "calm"}]
    run(make_task(tmp_path / "odd", train=rows), "anthropic", max_iterations=1)
    assert odd in [call.user for call in api.calls]
    assert all(call.user.count("</failures>") == 1 for call in api.calls if call.is_proposal)


def test_a_failing_function_is_not_a_wrong_answer(tickets, tmp_path):
    def classifier(prompt, text):
        if broken and prompt != PROMPT:
            raise ConnectionError("down")
        return "Billing"

    broken, out = True, tmp_path / "run.jsonl"
    with pytest.raises(loop.LoopError, match="ConnectionError"):
        loop.run(tickets, model=classifier, proposer="local:words", out=out)
    assert len(read_log(out).iterations) == 1
    with pytest.raises(loop.LoopError, match="python:classifier"):
        loop.resume(out)
    broken = False
    log = read_log(loop.resume(out, model=classifier))
    assert log.summary.done_signal == "plateau"
    assert set(log.iterations[-1].predictions["C"]["topic"]) == {"billing"}


def test_an_existing_log_is_never_overwritten(tickets, tmp_path):
    (out := tmp_path / "run.jsonl").write_text("mine")
    with pytest.raises(loop.LoopError, match="already exists"):
        loop.run(tickets, model="local:words", out=out)
    assert out.read_text() == "mine"


def test_making_examples_of_failures_is_not_reported_as_a_gain(run):
    requests = []

    def classify(prompt, text):
        return "login" if text.startswith("invoice") else TOPICS[text.split()[0]]

    def propose(request):
        requests.append(request)
        failures = request.split("<failures>\n")[1].split("\n</failures>")[0].splitlines()
        examples = [json.loads(failures[0])["id"]]
        return {
            "revised_prompt": f"{PROMPT}Try {len(requests)}.",
            "rationale": "",
            "edit_summary": "Show one",
            "examples": examples,
        }

    log = run(model=classify, proposer=propose, policy="last", max_iterations=2, target=2)
    assert log.iterations[1].scores["A"].objective > log.iterations[0].scores["A"].objective
    assert "fixed 0, broke 0 and changed macro-F1 by +0.000" in requests[1]
