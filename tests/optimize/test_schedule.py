"""What a run that pays for its calls shows its proposer, scores, drops and stops on."""

import json
import random
import re
import sys
from collections import Counter

import pytest

import loop
import site_builder
from loop.axes.axis import MultiAxis, SingleAxis
from loop.metrics.objectives import Objective, RankKey
from loop.runlog.decisions import StopRules, ValidationScore, best_iteration
from loop.runlog.reader import read_log
from loop.runlog.records import Probe, TieBreak
from loop.runlog.schedule import can_hardly_win
from tests.fake_api import Fails, Says
from tests.runlog.logs import records_of, save
from tests.site.runs import everything_in, text_of
from tests.tickets import CUES, PROMPT, make_task, ticket_rows

TOPICS = {cue: topic for topic, cues in CUES.items() for cue in cues}


def classify(prompt, text):
    """Gets right the share of rows that the prompt names, and always the easiest ones."""
    skill = re.search(r"Skill (\d+)", prompt)
    truth = TOPICS[text.split()[0]]
    is_right = random.Random(text).random() * 100 < (int(skill[1]) if skill else 70)
    return truth if is_right else [*CUES][[*CUES].index(truth) - 1]


def edit(skill, **more):
    prompt = f"Skill {skill}\n{PROMPT}"
    return {"revised_prompt": prompt, "rationale": "", "edit_summary": f"To {skill}"} | more


def listed(request, tag="training_rows"):
    found = re.search(rf"<{tag}>\n(.*?)\n</{tag}>", request, re.S)
    return [*map(json.loads, found[1].split("\n"))] if found else []


@pytest.fixture
def task(tmp_path):
    """It has 210 rows in A, 90 in B and 12 in C."""
    return make_task(tmp_path / "task", ticket_rows(300))


@pytest.fixture
def run(task, tmp_path):
    def run(*edits, model=classify, **options):
        answers = iter(edit(x) if isinstance(x, int) else x for x in edits)
        options = {"max_iterations": len(edits), "proposer": lambda _: next(answers)} | options
        out = tmp_path / f"{len([*tmp_path.glob('*.jsonl')])}.jsonl"
        log = read_log(loop.run(task, model=model, out=out, **options))
        assert loop.verify(out).mismatch is None and not loop.report(out).audit.leaks
        return log

    return run


@pytest.fixture
def hosted(api):
    """The loopback model classifies as `classify` does, and proposes what is put in this list."""
    edits = []

    def script(call):
        if call.is_proposal:
            return Says(json.dumps(edits.pop(0)))
        text = call.user if len(call.body["messages"]) < 3 else call.body["messages"][-1]["content"]
        return Says(json.dumps({"topic": classify(call.system, text), "tone": "calm"}))

    api.script = script
    return edits


def test_the_first_request_lists_all_of_a_by_label_and_a_later_one_a_part(run):
    log = run(80, 85, training_bytes=30_000)
    first, later = (listed(step.proposer_request) for step in log.iterations[1:])
    assert {row["id"] for row in first} == {row.id for row in log.metadata.rows["A"]}
    assert [row["true_label"] for row in first] == sorted(row["true_label"] for row in first)
    assert 50 < len(later) < 100 and [x.rows_listed for x in log.iterations] == [0, 210, len(later)]
    sizes = Counter(row["true_label"] for row in later).values()
    assert max(sizes) - min(sizes) <= 1
    assert "Examples cost tokens on every call" in log.iterations[1].proposer_request


@pytest.mark.parametrize("start", [70, 96])
def test_the_baseline_and_one_edit_cost_300_calls_on_a_and_b(run, start):
    calls = []

    def model(prompt, text):
        calls.append(text)
        return classify(f"{prompt} Skill {start}", text)

    log = run(97, model=model)
    assert sum(step.row_evaluations for step in log.iterations) == 300 + 2 * 12
    assert sum("reference t" in text for text in calls) <= 300 and not log.every(Probe)
    assert set(Counter(x.labels["topic"] for x in log.metadata.scored_rows["A"]).values()) == {20}
    assert "60 of its 210 rows" in loop.report(log.path).text


def test_a_first_request_that_lists_no_rows_is_given_more_failures(run):
    log = run(97, model=lambda prompt, text: classify(f"{prompt} Skill 96", text), training_bytes=0)
    assert [probe.iteration for probe in log.every(Probe)] == [1]


def test_no_edit_is_dropped_if_c_is_asked_for_at_each_iteration(run):
    log = run(82, 40, target=2, held_out="each")
    assert [[*step.scores] for step in log.iterations] == [["A", "B", "C"]] * 3


@pytest.mark.parametrize("options", [{"sample": 210}, {"candidates": 2}, {"model": "local:words"}])
def test_a_is_scored_whole_where_it_is_asked_for_decides_or_is_free(run, options):
    assert len(run(**options).metadata.scored_rows["A"]) == 210


def test_the_proposer_reads_fresh_failures_and_verify_repeats_the_probe(run):
    log = run(92, 93, 94, target=2, plateau=5)
    probe = log.every(Probe)[0]
    read = {failure.id for failure in log.iterations[probe.iteration].failures_read}
    assert read & set(probe.ids) and not {*probe.ids} & {
        x.id for x in log.metadata.scored_rows["A"]
    }
    assert loop.report(log.path).edits[probe.iteration - 1].failures_not_rescored
    records = records_of(log.path)
    at = [record["type"] for record in records].index("probe")
    for forged in (
        [records[at] | {"ids": probe.ids[::-1]}],
        [records[at + 1], records[at + 2] | {"failures_read": []}],
    ):
        assert "probe" in loop.verify(save(log.path, records[:at] + forged)).mismatch.problem


def test_a_sample_without_failures_does_not_end_a_run_while_a_has_some(run):
    rows = run().metadata
    hard = next(x.text for x in reversed(rows.rows["A"]) if x not in rows.scored_rows["A"])
    log = run(1, model=lambda _, text: "none" if text == hard else TOPICS[text.split()[0]])
    assert [failure.text_snippet for failure in log.iterations[1].failures_read] == [hard]


def test_a_loser_is_dropped_and_stays_in_the_log_the_report_and_the_table(run):
    events = []
    log = run(82, 40, 88, target=2, on_event=events.append)
    dropped = log.iterations[2]
    assert [*dropped.scores] == ["A"] and len(dropped.dropped.predictions) == 23
    assert (dropped.dropped.against, log.best, log.iterations[3].parent) == (1, 3, 1)
    assert "Dropped after 23 of B's 90 rows" in loop.report(log.path).text
    assert [x.data["dropped_after"] for x in events if x.kind == "scored"] == [None, None, 23, None]
    assert not re.search(r"\bB\b|dropped", log.iterations[3].proposer_request)
    options = {"model": classify, "proposer": "agent", "max_iterations": 0}
    again = read_log(loop.run(from_log=f"{log.path}:2", out=log.path.with_name("n"), **options))
    assert again.iterations[0].prompt == dropped.prompt


def test_verify_repeats_each_drop_and_each_tie_break(run):
    log = run(82, 40, target=2)
    records = records_of(log.path)
    steps = [at for at, record in enumerate(records) if record["type"] == "iteration"]
    drop, tie_break = records[steps[2]]["dropped"], records[steps[1]]["tie_break"]
    truth = [TOPICS[row.text.split()[0]] for row in log.metadata.rows["B"]]
    for at, forged in (
        (2, {"dropped": drop | {"predictions": drop["predictions"][:9]}}),
        (2, {"dropped": drop | {"predictions": drop["predictions"] + truth[:22]}}),
        (2, {"dropped": drop | {"score": 0.01}}),
        (1, {"tie_break": tie_break | {"chars": 1}}),
    ):
        changed = [x | forged if line == steps[at] else x for line, x in enumerate(records)]
        assert loop.verify(save(log.path, changed)).mismatch.field.startswith(tuple(forged))


def test_an_edit_that_trades_accuracy_for_the_objective_is_not_dropped():
    axis, truth = SingleAxis("y", ["rare", "usual"]), (["rare"] + ["usual"] * 9) * 9
    rival, eager = ["usual"] * 90, ["rare", "rare", "rare"] + ["usual"] * 7
    groups = range(90)
    assert can_hardly_win(Objective(axis, "accuracy"), truth, rival, (eager * 9)[:68], groups)
    assert not can_hardly_win(Objective(axis, "recall", "rare"), truth, rival, eager * 3, groups)
    assert not can_hardly_win(Objective(axis), truth, rival, rival[:68], groups)


def test_copies_of_one_row_count_once_toward_a_drop():
    objective, truth = Objective(MultiAxis("y", ["a", "b"])), [["a"], ["a", "b"]] * 45
    rival, own = truth[:80] + [[]] * 10, [[]] * 6 + truth[6:23]
    assert can_hardly_win(objective, truth, rival, own, range(90))
    assert not can_hardly_win(objective, truth, rival, own, ["copies"] * 6 + [*range(84)])


def test_ties_go_to_the_likelier_truth_and_then_to_the_shorter_prompt():
    def best(*steps):
        return best_iteration(
            [
                ValidationScore(
                    at, RankKey(0, x), {}, TieBreak(within=0.01, probability=p, chars=n)
                )
                for at, (x, p, n) in enumerate(steps)
            ]
        )

    assert best((0.8, 0.6, 10), (0.795, 0.7, 99)) == 1
    assert best((0.8, 0.6, 10), (0.78, 0.9, 5)) == 0
    assert best((0.8, None, 10), (0.8, None, 9), (0.805, None, 11)) == 1
    assert best((0.8, None, 10), (0.794, None, 9), (0.788, None, 8)) == 1


def test_a_run_breaks_a_tie_by_probability_and_says_so(run):
    def model(prompt, text):
        sure = 0.9 if "Surely" in prompt else 0.6
        answer = classify(prompt, text)
        chances = {label: sure if label == answer else (1 - sure) / 2 for label in CUES}
        return loop.Prediction(probabilities=chances)

    surer = edit(85) | {"revised_prompt": f"Surely. Skill 85\n{PROMPT}"}
    log = run(85, surer, model=model)
    assert log.best == 2 and "probability of the true label" in loop.report(log.path).text


def test_near_misses_take_the_places_that_the_failures_leave_with_the_least_sure_first(run):
    def model(prompt, text):
        answer, sure = (
            classify(f"{prompt} Skill 92", text),
            random.Random(text[::-1]).uniform(0.5, 1),
        )
        other = [*CUES][[*CUES].index(answer) - 1]
        return loop.Prediction(
            probabilities=dict.fromkeys(CUES, 0) | {answer: sure, other: 1 - sure}
        )

    log = run(95, model=model)
    request = log.iterations[1].proposer_request
    near, failures = listed(request, "near_misses"), listed(request, "failures")
    assert near and len(near) + len(failures) == log.metadata.feedback_rows
    assert [row["certainty"] for row in near] == sorted(row["certainty"] for row in near)
    assert all(x["runner_up"] == [*CUES][[*CUES].index(x["true_label"]) - 1] for x in near)
    assert {row["id"] for row in near} <= {row.id for row in log.metadata.rows["A"]}
    assert "near_misses" not in run(95).iterations[1].proposer_request


def test_the_default_target_allows_for_the_size_of_b_and_a_given_one_does_not(run):
    log = run(90, 91)
    assert 0.9 < log.iterations[1].scores["B"].objective < log.metadata.target == 0.952
    assert log.summary.final_iteration == 2
    assert run(90, 91, target=0.9).summary.final_iteration == 1


def test_a_run_stops_when_b_could_not_show_more_unless_it_has_a_plateau_of_its_own(run):
    same = [edit(f"85.{number}") for number in range(4)]
    log = run(*same)
    assert (log.summary.done_signal, log.summary.final_iteration) == ("within_noise", 3)
    assert "unlikely to be detectable" in loop.ask(log.path).stopped
    assert run(*same, plateau=3).summary.done_signal == "plateau"


@pytest.mark.parametrize(
    ("scores", "noise", "stops"),
    [
        ((0.7, 0.85, 0.86, 0.84), 0.08, True),
        ((0.7, 0.85, 0.86, 0.89), 0.08, False),
        ((0.3, 0.5, 0.5, 0.5), 0.08, False),
        ((0.7, 0.85, 0.85, 0.85), 0.02, False),
        ((0.85, 0.8, 0.8, 0.8), 0.08, False),
        ((0.97, 1), 0.08, True),
    ],
)
def test_within_noise_needs_a_gain_a_lull_and_little_room(scores, noise, stops):
    history = [ValidationScore(at, RankKey(0, score), {}) for at, score in enumerate(scores)]
    signal = StopRules(None, None, None, None, None, noise=noise).signal(history, 0, 0)
    assert signal == ("within_noise" if stops else None)


@pytest.mark.parametrize("no_rows", [False, True])
def test_examples_count_in_the_prompts_length_and_earn_nothing_on_a(run, tmp_path, no_rows):
    rows = run().metadata.scored_rows["A"]
    wrong = [row for row in rows if classify("", row.text) != row.labels["topic"]][:5]
    log = run(edit(85, examples=[row.id for row in wrong]))
    report = loop.report(log.path)
    assert report.price.best_prompt_chars == len(loop.export(log.path))
    (plotly := tmp_path / "idle.js").write_text("window.Plotly = {};")
    site = site_builder.build([log.path], out=tmp_path / "site", plotly_js=plotly, no_rows=no_rows)
    for text in (report.text, text_of(site.pages[0])):
        assert f"to {report.price.best_prompt_chars:,} characters" in text
        assert "with its 5 examples" in text
    assert "no credit for 5 mistakes" in text_of(site.pages[0], "#chart-note")


def test_no_examples_are_allowed_or_asked_for_with_zero(run, task):
    named = run().metadata.rows["A"][0].id
    log = run(edit(80, examples=[named]), 80, examples=0, max_iterations=1)
    step = log.iterations[1]
    assert "allows none" in step.rejected_proposals[0].reason and not step.examples
    assert "allows no examples" in step.proposer_request and step.rows_listed == 210
    with pytest.raises(loop.LoopError, match="--examples 0 forbids"):
        loop.check(task, model=classify, proposer="examples", examples=0)


def test_a_hosted_model_chooses_examples_within_its_forecast(run, api, hosted, task):
    ids = [row.id for row in run().metadata.rows["A"][:16]]
    expected = loop.check(task, model="anthropic", max_iterations=3).forecast
    hosted += [edit(skill, examples=ids) for skill in (92, 30, 94)]
    log = run(model="anthropic", proposer=None, max_iterations=3, target=2)
    assert log.iterations[1].examples == ids and log.iterations[2].dropped and log.every(Probe)
    assert "examples" in next(x for x in api.calls if x.is_proposal).schema["required"]
    assert log.iterations[0].usage.calls == expected.baseline.calls == 60 + 90 + 12
    assert log.iterations[1].usage.calls == expected.iteration.calls
    assert len(api.calls) <= expected.total.calls
    assert len({json.dumps(call.body) for call in api.calls}) == 3 + sum(
        step.row_evaluations for step in log.iterations
    )
    assert log.summary.total_tokens_spent == api.billed_tokens


def test_a_small_budget_shrinks_the_listing_and_the_examples(run, api, hosted):
    hosted.append(edit(85))
    log = run(model="anthropic", proposer=None, max_iterations=1, token_budget=70_000)
    assert 0 < log.iterations[1].rows_listed < 210 and 0 < log.metadata.rules.most_examples < 32


def test_a_request_that_is_too_long_is_sent_again_with_fewer_rows(run, api, hosted):
    hosted += [edit(80), edit(85)]
    script, too_long = api.script, Fails(400, "invalid_request_error", "prompt is too long")
    api.script = lambda call: too_long if len(call.user) > 15_000 else script(call)
    log = run(model="anthropic", proposer=None, max_iterations=2, training_bytes=25_000)
    assert [len(step.rejected_proposals) for step in log.iterations] == [0, 1, 0]
    assert 0 < log.iterations[2].rows_listed < log.iterations[1].rows_listed < 210


def test_an_agent_pays_for_a_probe_once_and_learns_nothing_of_a_drop(task, api, hosted, cli):
    path = task.parent / "run.jsonl"
    loop.run(task, model="openai:toy", proposer="agent", max_iterations=3, target=2, out=path)
    asked = loop.tell(path, edit(92)).request
    pages = [row for n in range(1, 7) for row in listed(loop.ask(path, page=n).request, "rows")]
    answered = 60 + len(read_log(path).every(Probe)[-1].ids)
    assert len(pages) == 210 and sum("answer" in row for row in pages) == answered
    assert loop.tell(path, edit(30), trial=True).request == asked
    (proposal := task.parent / "edit.json").write_text(json.dumps(edit(30)))
    printed = cli("tell", path, proposal)
    assert printed.returncode == 0 and "dropped" not in printed.stdout + printed.stderr
    assert loop.tell(path, edit(94)).status == "finished" and loop.verify(path)
    log, sent = read_log(path), [(call.system, call.user) for call in api.calls]
    assert log.iterations[2].dropped and log.iterations[2].proposer_request == asked
    assert log.summary.total_tokens_spent == api.billed_tokens
    assert len(sent) - len(set(sent)) <= 24  # Only the checks that the model is unchanged repeat.


def test_a_command_chooses_examples_from_the_listed_rows(run, tmp_path):
    (script := tmp_path / "propose.py").write_text(
        "import json, sys\n"
        "rows = sys.stdin.read().split('<training_rows>\\n')[1].splitlines()[:3]\n"
        f"print(json.dumps({edit(85)!r} | {{'examples': [json.loads(x)['id'] for x in rows]}}))\n"
    )
    log = run(proposer=f"command:{sys.executable} -S {script}", max_iterations=1)
    assert len(log.iterations[1].examples) == 3 and log.best == 1


def test_the_loop_covers_each_kind_of_row_and_passes_over_wrong_labels(tmp_path):
    rows = ticket_rows(300)
    for row in rows[::25]:
        row["topic"] = [*CUES][[*CUES].index(row["topic"]) - 1]
    task = make_task(tmp_path / "noisy", rows)
    options = {"model": classify, "examples": 12, "max_iterations": 2, "out": tmp_path / "r"}
    log = read_log(loop.run(task, **options))
    first, second = (log.metadata.rows_of_a(step.examples) for step in log.iterations[1:])
    assert all(row.labels["topic"] == TOPICS[row.text.split()[0]] for row in first)
    assert len({row.text.split()[0] for row in first}) >= 11
    assert {row.labels["topic"] for row in first[-3:]} == set(CUES)
    assert first != second and loop.verify(log.path)


def test_calibration_works_on_a_sample_of_a_and_with_a_dropped_edit(run):
    def model(prompt, text):
        answer = classify(prompt, text)
        return loop.Prediction(probabilities={x: 0.8 if x == answer else 0.1 for x in CUES})

    calibrated = loop.calibrate(run(85, 30, model=model).path)
    assert loop.verify(calibrated.log) and "60 rows of A" in calibrated.text
    log = run(85, 45, model=model, calibrate=True)
    assert log.iterations[2].dropped and len(log.metadata.scored_rows["A"]) == 210


def test_a_log_without_the_new_rules_resumes_without_them(task, api, hosted):
    path = task.parent / "run.jsonl"
    loop.run(task, model="openai:toy", proposer="agent", sample=210, target=2, out=path)
    metadata, baseline, *_ = records_of(path)
    del metadata["rules"], baseline["tie_break"]
    request = loop.ask(loop.resume(save(path, [metadata, baseline]))).request
    assert not listed(request) and 'You may add "examples"' in request
    loop.tell(path, edit(20))
    step = read_log(path).iterations[1]
    assert [*step.scores] == ["A", "B", "C"] and not step.tie_break and loop.verify(path)


@pytest.mark.parametrize("no_rows", [False, True])
def test_the_page_shows_the_sample_the_probe_the_drop_and_the_tie(run, tmp_path, no_rows):
    longer = edit(92) | {"revised_prompt": f"Skill 92, and many more words\n{PROMPT}"}
    log = run(longer, 40, 92, target=2)
    (plotly := tmp_path / "idle.js").write_text("window.Plotly = {};")
    site = site_builder.build([log.path], out=tmp_path / "site", plotly_js=plotly, no_rows=no_rows)
    page = site.pages[0]
    assert text_of(page, "#rows-scored") == "A: 60 of 210 · B: 90 · C: 12 rows"
    assert "Dropped after 23 of B's 90 rows" in text_of(page, "#iteration-2")
    assert "not scored again" in text_of(page, "#edits") and "210 labelled rows" in text_of(page)
    assert "Edit 3 won" in text_of(page, "#ending") and "shorter prompt" in text_of(page, "#ending")
    probed = log.metadata.rows_of_a(log.every(Probe)[0].ids)
    assert any(row.text in everything_in(page.parent) for row in probed) != no_rows
