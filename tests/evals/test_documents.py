import hashlib
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from loop.errors import LoopError
from loop.evals.inputs import documents
from loop.evals.inputs.digest import digest_value
from loop.evals.inputs.documents import digest_file
from loop.evals.inputs.syntax import BadSyntax, parse_json, parse_yaml

VECTOR = "sha256:09ad9fd2fb648cb2f62141215828ea00a62c299db05d20aa9ade2f527a301cc6"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"b":"é","a":1.0}'),
        ("a.json", '\ufeff{\r\n\t"a": 1, "b": "\\u00e9"}'),
        ("a.yaml", "# note\nb: é\na: 1.0\n"),
        ("a.yml", "<<: {a: 1}\nb: é\n"),
        ("a.jsonl", '\n{"b":"é","a":1.0}\r\n\r\n'),
    ],
)
def test_the_digest_vector(empty, name, text):
    assert empty.loop("digest", empty.write(name, text)).out == VECTOR + "\n"


def test_rows_are_joined_by_newlines_and_split_on_nothing_else(empty):
    path = empty.write("a.jsonl", '{"a": "x\u2028y"}\n\n[2.0]\n')
    joined = '{"a":"x\u2028y"}\n[2]'.encode()
    assert digest_file(path) == "sha256:" + hashlib.sha256(joined).hexdigest()


@given(VALUES)
def test_a_value_has_one_digest_in_json_and_in_yaml(value):
    as_json = parse_json(json.dumps(value, indent=1))
    assert digest_value(as_json) == digest_value(parse_yaml(yaml.safe_dump(value)))
    assert as_json == value


@given(st.text("{}[]:,\"'-&*!<|>#%?\\ \n\tae1.", max_size=20))
def test_any_text_parses_or_is_bad_syntax(text):
    for parse in (parse_json, parse_yaml):
        try:
            assert digest_value(parse(text)).startswith("sha256:")
        except BadSyntax as bad:
            assert bad.cause


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"a": {\n"b": 1,\n"b": 2}}', "a.json:3: a.b: duplicate key"),
        ("a.json", '{\n"a": [NaN]}', "a.json:2: a[0]: not a finite number"),
        ("a.json", '{"a": 1e999}', "a: not a finite number"),
        ("a.json", '{"a": "\\ud800"}', "a: holds half of a surrogate pair"),
        ("a.json", '{\n"a": }', "a.json:2: not valid JSON"),
        ("a.json", "[" * 5000, "nested more than 100"),
        ("a.jsonl", '{}\n\n{"a": 1, "a": 1}', "a.jsonl:3: a: duplicate key"),
        ("a.yaml", "a: 1\na: 2", "a.yaml:2: a: duplicate key"),
        ("a.yaml", "a:\n  1: x", "a.yaml:2: a.1: a key must be text"),
        ("a.yaml", "a: 1\nb: 2026-01-01", "a.yaml:2: b: YAML reads this as a date"),
        ("a.jsonl", "[\n{},\n{}\n]", "is a JSON array"),
        ("a.yaml", "a:\n\tb: 1", "indent with spaces"),
        ("a.yaml", "a: .inf", "a: not a finite number"),
        ("a.yaml", "a: {{text}}", "put a {{placeholder}} in quotes"),
        ("a.yaml", "a: !!python/name:print", "YAML reads this as a python/name"),
        ("a.yaml", "a: !!bool perhaps", "not valid YAML"),
        ("a.yaml", "a: &a [*a]", "nested more than 100"),
        ("a.yaml", BOMB, "over the limit of 500,000 values"),
        ("a.yaml", f"a: &a {'x' * 50_000}\nb: [{'*a,' * 15_000}]", "16,000,000 characters"),
        ("a.yaml", f"a: &a {'x' * 50_000}\nb: [{'{*a : 1},' * 900}]", "16,000,000 characters"),
        ("a.yaml", "[" * 150, "nested more than 100"),
        ("a.txt", "{}", "a digest needs a"),
    ],
    ids=lambda value: value[:24],
)
def test_what_has_no_canonical_form_is_refused(empty, name, text, message):
    ended = empty.loop("digest", empty.write(name, text))
    assert ended.code == 1
    assert message in ended.err


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize("name", ["a.yaml", "a.json", "a.jsonl"])
def test_a_file_has_one_digest_however_it_was_saved(tmp_path, name, encoding):
    (tmp_path / name).write_bytes('{"b": "é", "a": 1}\r\n'.encode(encoding))
    assert digest_file(tmp_path / name) == VECTOR


def test_a_file_that_is_no_text_or_is_past_the_limit_is_named(tmp_path, monkeypatch):
    path = tmp_path / "a.yaml"
    path.write_bytes("a: 1\nb: é".encode("utf-16-le"))
    with pytest.raises(LoopError, match=r"a\.yaml:1: not text, or UTF-16"):
        digest_file(path)
    monkeypatch.setattr(documents, "MAX_YAML_BYTES", 4)
    with pytest.raises(LoopError, match="over the limit"):
        digest_file(path)
