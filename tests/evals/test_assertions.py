import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loop.errors import LoopError
from loop.evals import assertions as bounded
from loop.evals.assertions import JUDGED, Sample, apply_assertion

NEEDS_A = {"type": "object", "required": ["a"]}
# Type, value, an output that passes, an output that fails.
VERDICTS = [
    ("equals", "yes", "yes", "yes\n"),
    ("contains", "Ye", "Yes", "yes"),
    ("contains", 42, "a 42", "4 2"),
    ("icontains", "ÉT", "été", "ete"),
    ("contains-any", ["a", "b"], "b", "c"),
    ("contains-any", "ab", "ab", "a"),
    ("contains-all", ["a", 1], "1a", "a"),
    ("regex", r"\d{3}$", "no. 123", "123 no."),
    ("starts-with", "A", "Ab", " Ab"),
    ("is-json", None, ' {"a": 1}\n', 'so {"a": 1}'),
    ("is-json", None, "null", "NaN"),
    ("contains-json", None, "so {oops [1, 2]", "so {oops [NaN]"),
    ("contains-json", None, "```json\n12\n```", "about 12"),
    ("is-valid-json-schema", NEEDS_A, 'see {"b": {"a": 1}}', '{"b": 1}'),
    ("is-valid-json-schema", {"enum": [None]}, "null", "nothing"),
]


def rows(assertion, sample):
    """The assertion's row, and that of its `not-` form."""
    negated = assertion | {"type": f"not-{assertion['type']}"}
    return [apply_assertion(form, sample).row for form in (assertion, negated)]


def verdicts(kind, passed):
    return [{f"assert_{kind}": float(passed)}, {f"assert_not-{kind}": float(not passed)}]


def errors(kind, reason):
    return [{"status": "error", "assertion": n, "reason": reason} for n in (kind, f"not-{kind}")]


@pytest.mark.parametrize(("kind", "value", "good", "bad"), VERDICTS)
def test_not_swaps_pass_and_fail(kind, value, good, bad):
    assertion = {"type": kind} | ({} if value is None else {"value": value})
    assert rows(assertion, Sample(good)) == verdicts(kind, True)
    assert rows(assertion, Sample(bad)) == verdicts(kind, False)


def test_equals_does_not_coerce():
    assert rows({"type": "equals", "value": 1}, Sample("1")) == verdicts("equals", False)


@pytest.mark.parametrize("kind", ["latency", "cost"])
def test_a_measurement_is_inclusive_and_never_assumed(kind):
    assertion = {"type": kind, "value": 2}
    assert rows(assertion, Sample("", **{kind: 2})) == verdicts(kind, True)
    assert rows(assertion, Sample("", **{kind: 2.1})) == verdicts(kind, False)
    for unmeasured in (None, -1, True, "1", float("nan")):
        sample = Sample("", **{kind: unmeasured})
        assert rows(assertion, sample) == errors(kind, "missing_or_invalid_measurement")


@pytest.mark.parametrize("kind", JUDGED)
def test_a_judge_decides_and_its_absence_or_failure_is_an_error(kind):
    def down(_):
        raise LoopError("no answer")

    def judged(score, **more):
        return rows({"type": kind, "value": "x"} | more, Sample("x", judge=lambda _: score))

    assert judged(0.8) == judged(True) == judged(0.5, threshold=0.5) == verdicts(kind, True)
    assert judged(0.79) == judged(False, threshold=0) == verdicts(kind, False)
    for score in (None, 1.1, "1", float("nan")):
        assert judged(score) == errors(kind, "invalid_judge_result")
    assert (
        judged(1, threshold=2) == judged(1, value="") == errors(kind, "invalid_judge_configuration")
    )
    assertion = {"type": kind, "value": "x"}
    assert rows(assertion, Sample("x")) == errors(kind, "judge_required")
    assert rows(assertion, Sample("x", judge=down)) == errors(kind, "evaluator_error")


def test_similar_takes_its_threshold_inside_the_value():
    assertion = {"type": "similar", "value": {"value": "x", "threshold": 0.3}}
    assert apply_assertion(
        assertion, Sample("y", judge=lambda asked: 0.3 * (asked.reference == "x"))
    ).passed


@pytest.mark.parametrize(
    ("assertion", "reason"),
    [
        ({"type": "sounds-like", "value": "x"}, "unsupported_assertion"),
        ({"type": "equals"}, "missing_assertion_value"),
        ({"type": "contains-all", "value": []}, "empty_assertion_values"),
        ({"type": "contains-any", "value": []}, "empty_assertion_values"),
        ({"type": "contains", "value": ""}, "empty_assertion_values"),
        ({"type": "contains-any", "value": ["a", ""]}, "empty_assertion_values"),
        ({"type": "regex", "value": ""}, "empty_assertion_values"),
        ({"type": "cost", "value": -1}, "invalid_measurement_threshold"),
        ({"type": "regex", "value": "("}, "evaluator_error"),
        ({"type": "regex", "value": 1}, "evaluator_error"),
        ({"type": "starts-with", "value": 1}, "evaluator_error"),
        ({"type": "is-valid-json-schema", "value": {"type": "thing"}}, "evaluator_error"),
        ({"type": "is-valid-json-schema", "value": {"$ref": "#"}}, "evaluator_error"),
    ],
)
def test_an_error_stays_an_error(assertion, reason):
    assert rows(assertion, Sample("{}", cost=0)) == errors(assertion["type"], reason)


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}


@pytest.mark.parametrize(
    ("kind", "value", "output"),
    [
        ("regex", "(a+)+$", "a" * 60 + "!"),
        ("is-valid-json-schema", {"pattern": "(a+)+$"}, f'"{"a" * 60}!"'),
        ("is-valid-json-schema", {"$ref": "#/$defs/d0", "$defs": DOUBLING | {"d40": {}}}, "1"),
        ("contains-json", None, "[" * 100_000),
    ],
    ids=["regex", "pattern", "doubling", "nesting"],
)
def test_pathological_input_is_stopped(monkeypatch, kind, value, output):
    monkeypatch.setattr(bounded, "CPU_SECONDS", 0.2)
    assert rows({"type": kind, "value": value}, Sample(output)) == errors(kind, "evaluator_error")


def test_an_endless_schema_is_an_error():
    assertion = {"type": "is-valid-json-schema", "value": {"not": {"$ref": "#"}}}
    assert rows(assertion, Sample("{}")) == errors(assertion["type"], "evaluator_error")


def test_a_schema_fetches_nothing(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for uri in (
            f"http://127.0.0.1:{server.getsockname()[1]}/",
            (tmp_path / "any.json").as_uri(),
        ):
            assertion = {"type": "is-valid-json-schema", "value": {"$ref": uri}}
            assert rows(assertion, Sample("{}")) == errors(assertion["type"], "evaluator_error")
        with pytest.raises(BlockingIOError):
            server.accept()


@given(st.sampled_from([kind for kind, *_ in VERDICTS]), st.text(max_size=8), st.text())
def test_not_never_agrees_with_the_plain_form(kind, value, output):
    plain, negated = rows({"type": kind, "value": value}, Sample(output))
    if "reason" in plain:
        assert negated["reason"] == plain["reason"]
    else:
        assert plain[f"assert_{kind}"] + negated[f"assert_not-{kind}"] == 1


PASSES, FAILS = {"type": "contains", "value": "a"}, {"type": "contains", "value": "z"}


@pytest.mark.parametrize(
    ("assertions", "code"),
    [([PASSES], 0), ([PASSES, FAILS], 2), ([FAILS, {"type": "cost", "value": 1}], 1), ([], 1)],
)
def test_the_scorers_exit_codes(empty, assertions, code):
    ended = empty.loop("score", empty.write("out.txt", "a"), empty.write("a.json", assertions))
    assert (ended.code, len(ended.json)) == (code, len(assertions))


def test_the_scorer_reads_measurements_and_leaves_the_output_as_it_is(empty):
    assertions = [{"type": "equals", "value": "a\r\n"}, {"type": "latency", "value": 5}, "oops"]
    empty.write("out.txt", "a\r\n")
    empty.write("a.json", json.dumps(assertions))
    assert empty.loop("score", "out.txt", "a.json", empty.write("m.json", {"latency": 5})).json == [
        {"assert_equals": 1},
        {"assert_latency": 1},
        {"status": "error", "reason": "invalid_assertion"},
    ]
