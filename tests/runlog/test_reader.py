import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loop.errors import LoopError
from loop.reports.summary import report
from loop.reports.verification import verify
from loop.runlog.reader import read_log
from loop.runlog.schema import schema_text
from tests.runlog.logs import FROZEN_LOG, prompt_loop, records_of, save, settings_loop, write_run

SCHEMA = Path(__file__).parents[2] / "docs" / "log-format.schema.json"


def test_the_frozen_format_1_log_opens_whole():
    log = read_log(FROZEN_LOG)
    assert len(log.records) == len(records_of(FROZEN_LOG))
    assert {record.type for record in log.records.values()} == {
        "run_metadata",
        "iteration",
        "run_resumed",
        "run_summary",
    }
    verification = verify(log)
    assert verification.ok and not verification.unchecked
    assert report(log).best_iteration == log.summary.best_iteration


def test_the_published_schema_is_current_and_accepts_a_real_log():
    assert SCHEMA.read_text(encoding="utf-8") == schema_text(), (
        "run: python -m loop.runlog.schema > docs/log-format.schema.json"
    )
    validator = jsonschema.Draft202012Validator(json.loads(schema_text()))
    assert all(map(validator.is_valid, records_of(FROZEN_LOG)))
    assert not validator.is_valid({"type": "iteration", "iteration": 0})


def test_a_log_cut_at_any_byte_of_its_last_record_keeps_the_rest(tmp_path):
    path = write_run(tmp_path / "run.jsonl", {}, {})
    whole = path.read_bytes()
    start = whole.rindex(b"\n", 0, -1) + 1
    for end in range(start + 1, len(whole) - 1):
        path.write_bytes(whole[:end])
        log = read_log(path)
        assert (log.torn_line, log.whole_bytes, len(log.iterations)) == (4, start, 2)
        assert log.summary is None


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\n\n"),
        bytes.rstrip,
        lambda text: text + b'{"type": "from_the_future"}\n',
    ],
)
def test_a_resaved_log_reads_the_same(tmp_path, resave):
    (path := tmp_path / "run.jsonl").write_bytes(resave(FROZEN_LOG.read_bytes()))
    assert list(read_log(path).records.values()) == list(read_log(FROZEN_LOG).records.values())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda r: r[0].update(format_version=5), "line 1: format_version 5 is newer"),
        (lambda r: r[0]["rows"].pop("C"), "line 1: rows.C"),
        (lambda r: r.pop(0), "line 1: "),
        (lambda r: r.pop(1), "line 2: iteration: 1 where 0"),
        (lambda r: r.append(r[0]), "line 5: type: a second run_metadata"),
        (lambda r: r[2].update(parent=1), "line 3: parent"),
        (lambda r: r[2]["scores"].pop("B"), "line 3: scores.B: missing"),
        (lambda r: r[2]["scores"]["B"].update(macro_f1=float("nan")), "line 3: scores.B.macro_f1"),
        (lambda r: r[2]["predictions"]["C"]["label"].pop(), "line 3: predictions.C.label: 39"),
        (lambda r: r[3].update(best_iteration=5), "line 4: best_iteration"),
    ],
)
def test_damage_is_named_by_line_and_field(tmp_path, damage, message):
    records = records_of(path := write_run(tmp_path / "run.jsonl", {}, {}))
    damage(records)
    with pytest.raises(LoopError, match=message):
        read_log(save(path, records))


def test_a_broken_middle_line_is_no_torn_tail(tmp_path):
    lines = FROZEN_LOG.read_bytes().splitlines()
    (path := tmp_path / "run.jsonl").write_bytes(b"\n".join([lines[0], lines[1][:50], lines[2]]))
    with pytest.raises(LoopError, match="line 2: not JSON"):
        read_log(path)


def test_an_unversioned_prompt_log_gives_only_what_it_supports(tmp_path):
    log = read_log(save(tmp_path / "run.jsonl", prompt_loop()))
    result = report(log)
    assert (log.is_mock, log.iterations[1].failures_read[0].id) == (False, "7")
    assert (result.verdict, result.delta["C"], result.interval["C"]) == (
        "not_measurable",
        -0.02,
        None,
    )
    assert result.audit is None and result.price.cost is None
    assert verify(log).ok and "scores" in verify(log).unchecked


@pytest.mark.parametrize("records", [prompt_loop(tokens=0), prompt_loop(rationale="[dry-run] x")])
def test_a_mock_is_never_a_measurement(tmp_path, records):
    result = report(read_log(save(tmp_path / "run.jsonl", records)))
    assert result.mock and result.verdict == "not_measurable"
    assert set(result.delta.values()) == {None}


def test_a_free_format_1_run_is_no_mock():
    log = read_log(FROZEN_LOG)
    assert log.summary.total_tokens_spent == 0 and not log.is_mock


def test_a_settings_log_is_not_called_a_prompt(tmp_path):
    log = read_log(save(tmp_path / "run.jsonl", settings_loop()))
    assert log.dialect.subject == "configuration" and not log.is_mock
    assert log.iterations[1].prompt == 'model: {"C": 2}\nkeywords: "purr"\n'
    assert log.metadata.target == 0.8 and verify(log).ok


@given(st.sampled_from([prompt_loop, settings_loop]), st.data())
def test_any_wrong_value_reads_or_is_a_clear_error(tmp_path_factory, dialect, data):
    records = dialect()
    record = data.draw(st.sampled_from(records))
    junk = st.sampled_from([None, -1, "x", [], [1], {}, {"A": 1}, True])
    record[data.draw(st.sampled_from(sorted(record)))] = data.draw(junk)
    try:
        log = read_log(save(tmp_path_factory.mktemp("log") / "run.jsonl", records))
    except LoopError as error:
        assert "line " in str(error)
    else:
        assert report(log).verdict == "not_measurable"
        assert verify(log).unchecked


@pytest.mark.parametrize(
    ("name", "mock", "best", "change"),
    [
        ("claude_run", False, 2, -0.025),
        ("dry_run", True, 6, None),
        ("ml_loop_run", False, 2, -0.086),
    ],
)
def test_the_public_logs(shared_data, name, mock, best, change):
    log = read_log(shared_data / "logs" / f"{name}.jsonl")
    result = report(log)
    assert (result.mock, result.best_iteration, result.delta["C"]) == (mock, best, change)
    assert result.verdict == "not_measurable" and verify(log).ok


def test_a_log_with_half_a_surrogate_pair_opens(tmp_path):
    records = records_of(path := write_run(tmp_path / "run.jsonl", {}, {}))
    records[2]["agent_rationale"] = "cut \ud83d"
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    assert read_log(path).iterations[1].agent_rationale == "cut \ufffd"
