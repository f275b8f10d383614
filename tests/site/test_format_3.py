"""Pages with examples, trials, probabilities, flips, later results and other optimizers' runs."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import loop
from loop.comparisons.routing import Routed, RoutingPoint
from loop.comparisons.versus_result import versus_result
from loop.runlog.reader import ComparisonLog, read_as, read_log
from site_builder.diffs.history import request_texts
from tests.runlog.logs import FROZEN_LOG, answers, records_of, rows, save, write_run
from tests.site.runs import everything_in, text_of
from tests.tickets import CUES, PROMPT_WITH_EVERY_CUE, make_task, ticket_rows, write_csv

STORED = FROZEN_LOG.parent / "format-2"
MARKER = r"[th][a-j]{5}z"


def test_examples_trials_and_replies_have_their_places(probable, build):
    page, log = build(probable.run).pages[0], read_log(probable.run)
    first, second = log.metadata.rows_of_a(log.iterations[1].examples)
    assert text_of(page, "#iteration-1 .examples > ul ins") == f"{first.text} {second.text}"
    assert "1 moved" in text_of(page, "#iteration-2 .examples")
    assert "The same text" not in text_of(page, "#edits")
    assert "Trial 1 scored" in text_of(page, "#details-1")
    assert "Its reply: I read" in text_of(page, "#details-1")
    assert "example" in text_of(page, "#picture .legend")
    assert json.loads(text_of_script(page, "winning-prompt")) == loop.export(probable.run)


def text_of_script(page, name):
    return re.search(f'id="{name}">(.*?)</script>', page.read_text())[1]


def test_a_calibration_shows_its_rule_its_share_and_its_coverage(probable, build):
    page = build(probable.calibration).pages[0]
    assert "temperature" in text_of(page, "#iteration-1") and text_of(page, ".biases")
    edits, rule, both = map(float, text_of(page, "#calibration .gain > b").split())
    assert rule > 0 and edits + rule == pytest.approx(both, abs=0.0011)
    assert "For an accuracy of 0.6" in text_of(page, "#coverage") or "too small" in text_of(page)


def test_a_run_shows_its_recheck_and_the_recheck_links_back(probable, build):
    site = build(probable.run, probable.recheck)
    index, pages = site.pages[1], {page.stem: page for page in site.pages[2:]}
    run, recheck = pages["run"], pages["recheck"]
    assert "Rechecked on" in text_of(run, ".outcome") and "Rechecked on" in text_of(index)
    assert text_of(run, ".outcome .status") == "held"
    assert loop.report(probable.recheck).headline in text_of(run, "#later")
    assert "runs/recheck.html" in run.read_text() and "runs/run.html" in recheck.read_text()
    assert "held" in text_of(recheck, ".opening .status") and "afresh" in text_of(
        recheck, ".opening"
    )


def test_a_recheck_on_new_rows_has_no_pairs(probable, build):
    page = build(probable.unpaired).pages[0]
    assert "new rows, against its logged score" in text_of(page, ".opening")
    assert not text_of(page, "#rows, #labels")


def test_a_settlement_beside_a_run_is_shown_even_unpublished(build):
    page = build(STORED / "run.jsonl", no_rows=None).pages[0]
    assert "Settled later improved" in text_of(page, ".outcome :is(dt, dd)")
    assert "not published here" in text_of(page, "#later")


@pytest.mark.parametrize("no_rows", [None, True])
def test_examples_replies_and_trials_are_private(probable, build, tmp_path, no_rows):
    site = build(*vars(probable).values(), no_rows=no_rows)
    assert not site.errors and not site.warnings
    assert not re.findall(f"{MARKER}|I read", everything_in(tmp_path / "public"))
    assert "2 added" in text_of(site.pages[0].parent / "runs" / "run.html", "#iteration-1")


def test_a_pairwise_judge_has_its_flip_rate(tmp_path, build):
    def pairs(count, prefix):
        sides = ("first", "second")
        return [
            {"a": f"one {row['text']}", "b": row["text"][::-1], "better": sides[at % 2]}
            for at, row in enumerate(ticket_rows(count, prefix))
        ]

    task = """text_columns = ["a", "b"]
        data = { train = "train.csv", test = "test.csv" }
        swap = { columns = ["a", "b"], labels = ["first", "second"] }
        axes.better = { role = "primary", labels = ["first", "second"] }"""
    folder = make_task(
        tmp_path / "task", pairs(24, "t"), pairs(12, "h"), "Judge.", f'name = "j"\n{task}'
    )
    log = loop.run(folder, model=lambda *_: "first", max_iterations=0, out=tmp_path / "j.jsonl")
    assert "100%" in text_of(build(log, no_rows=None).pages[0], "#flip-rate")


def test_an_imported_run_has_its_merge_its_parts_and_what_was_not_measured(
    imported, build, tmp_path
):
    page = build(imported).pages[0]
    assert "anything on A and B; 2 prompts on C; what the search cost" in text_of(page, ".opening")
    assert "merges edit 1 and edit 2" in text_of(page, "#iteration-3")
    assert page.read_text().count('<path class="merge"') == 1
    assert text_of(page, "#iteration-2 .part") == "style"
    assert "Unchanged: system" in text_of(page, "#iteration-2")
    assert text_of(page, ".card .status") == "kept kept winner"
    assert "+0.700 on GEPA’s own rows" in text_of(page, "#goodhart")
    assert text_of(page, ".tallies b") == "C" and "on B" not in text_of(page, "#edits, #ending")
    for no_rows in (None, True):
        build(imported, no_rows=no_rows)
        assert not re.findall(f"{MARKER}|Zofia", everything_in(tmp_path / "public"))


@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sets(st.sampled_from("ABC")), min_size=1, max_size=4), st.booleans())
def test_a_run_scored_on_any_splits_has_a_page(tmp_path_factory, build, scored, is_private):
    table, path = rows(size=4), tmp_path_factory.mktemp("sparse") / "run.jsonl"
    with loop.LogWriter(path, rows=table, model="m", start_prompt="Go") as writer:
        for number, splits in enumerate(scored):
            given = answers(table, **dict.fromkeys("ABC", range(number, 3)))
            writer.add_iteration("Go" + " on" * number, {split: given[split] for split in splits})
    site = build(path, out=path.with_name("public"), no_rows=is_private)
    assert not site.errors and not site.warnings
    assert "None" not in text_of(site.pages[0], "main")


def test_a_discarded_calibration_has_one_figure(tmp_path, build):
    def model(_, text):
        """It leans to billing on A alone, so a rule that is fitted there hurts B."""
        chances = dict.fromkeys(CUES, 0.1) | {"billing": 0.3}
        if text not in of_a:
            chances = dict.fromkeys(CUES, 0.16) | {"billing": 0.18}
        chances[truth[text]] += 0.1 if text in of_a else 0.03
        return loop.Prediction(
            probabilities={x: p / sum(chances.values()) for x, p in chances.items()}
        )

    train, test = ticket_rows(60), ticket_rows(24, "h")
    task, truth = (
        make_task(tmp_path / "t", train, test),
        {x["text"]: x["topic"] for x in train + test},
    )
    first = loop.run(task, model=lambda *_: "login", max_iterations=0, out=tmp_path / "a.jsonl")
    of_a = {row.text for row in read_log(first).metadata.rows["A"]}
    result = loop.calibrate(loop.run(task, model=model, max_iterations=0, out=tmp_path / "b.jsonl"))
    page = build(result.log, no_rows=None).pages[0]
    assert not result.kept and not text_of(page, "#calibration")
    assert "Calibration was discarded. It would have moved" in text_of(page, "#goodhart")


@pytest.mark.parametrize("no_rows", [False, True])
def test_a_copy_says_what_it_lacks_and_its_command_exports_that(tmp_path, api, cli, build, no_rows):
    task, log = (
        make_task(tmp_path / "t", ticket_rows(30), ticket_rows(9, "h")),
        tmp_path / "a b.jsonl",
    )
    loop.run(task, model="openai:toy", proposer="agent", max_iterations=1, out=log)
    example = read_log(log).metadata.rows["A"][0]
    edit = {"revised_prompt": PROMPT_WITH_EVERY_CUE, "rationale": "Cues.", "edit_summary": "Cues"}
    loop.tell(log, edit | {"examples": [example.id]}, model="openai:toy")
    page = build(log, no_rows=no_rows).pages[0]
    said = text_of(page, "#text-lacks")
    assert ("hidden here; the examples" if no_rows else "the turns") in said and "request" in said
    exported = cli(*shlex.split(text_of(page, "#export"))[1:])
    assert exported.returncode == 0 and example.text in exported.stdout


def test_a_copy_of_a_functions_prompt_names_the_command_that_applies_its_rule(
    tmp_path, probable, cli, build
):
    page = build(shutil.copy(probable.calibration, tmp_path)).pages[0]
    assert "the calibration" in text_of(page, "#text-lacks")
    write_csv(tmp_path / "ROWS.csv", [{"text": row["text"]} for row in ticket_rows(3, "p")])
    command = text_of(page, "#export").replace(
        "MODULE:FUNCTION", "tests.site.conftest:_biased_model"
    )
    ended = cli(*shlex.split(command)[1:], PYTHONPATH=str(FROZEN_LOG.parents[2]))
    assert ended.returncode == 0 and (tmp_path / "labelled.csv").exists(), ended.stderr


def test_a_private_request_shows_only_its_numbers_and_that_the_rest_differs():
    bodies = [{"max_tokens": n, "tools": [name]} for n, name in ((8, "Zofia"), (32, "Ada"))]
    assert "Zofia" in request_texts(bodies, is_private=False)[0]
    assert request_texts([*bodies, bodies[0]], is_private=True)[1:] == [
        "max_tokens: 32\ntools: private, version 2",
        "max_tokens: 8\ntools: private, version 1",
    ]


def test_a_check_of_another_classifier_is_listed_only_in_the_ending(tmp_path, probable, build):
    run = Path(shutil.copy(probable.run, tmp_path))
    loop.recheck(run, model="local:words", out=tmp_path / "other.jsonl")
    _, index, page = build(run, no_rows=None).pages
    assert "A recheck of another classifier" in text_of(page, "#other-checks")
    assert not text_of(page, "#other-checks .status, #later")
    assert "echeck" not in text_of(page, ".opening") + text_of(index)


@pytest.mark.parametrize("no_rows", [False, None])
def test_a_gain_that_follows_a_larger_loss_is_no_bare_improvement(tmp_path, build, no_rows):
    records = records_of(write_run(tmp_path / "run.jsonl", {"C": range(20), "B": [0]}, {}))
    earlier = {"log": "a.jsonl", "best_iteration": 1, "prompts_scored_on_c": 2}
    records[0]["ancestors"] = [earlier | {"verdict": "worse", "delta": -0.7}]
    _, index, page = build(save(tmp_path / "run.jsonl", records), no_rows=no_rows).pages
    for shown in (index, page, page.with_suffix(".embed.html")):
        assert text_of(shown, ":is(.opening, .runs, .embed) .status") == "gain after a larger loss"
    assert "made things worse" in text_of(page, "h1") and "worse" not in text_of(page, "h1 small")


@pytest.mark.parametrize("prices", [(None, None), (0.2, 3.0)])
def test_a_routed_system_is_drawn_against_its_cost_or_its_share(
    tmp_path, probable, build, monkeypatch, prices
):
    result = versus_result(read_as(ComparisonLog, probable.recheck))
    points = [
        RoutingPoint(None, share, 0.7 + share**0.3 / 5, prices[1] and prices[0] + share * prices[1])
        for share in (0, 0.1, 0.3, 0.6, 1)
    ]
    routed = Routed(*vars(points[2]).values(), "a", "not_worse", 0, (0, 0), points)
    a, b = (
        replace(result.a, score=s, cost_per_thousand=x)
        for s, x in zip((0.7, 0.9), prices, strict=True)
    )
    changed = replace(result, a=a, b=b, routed=routed)
    monkeypatch.setattr("site_builder.pages.kinds.versus_result", lambda _: changed)
    page = build(probable.recheck, no_rows=None).pages[0]
    assert ("$2.00" if prices[1] else "100%") in text_of(page, "#routing text")
    assert text_of(page, "#routing li").count("alone") == 2
