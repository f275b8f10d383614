import pytest

QUICK = """\
id: q
prompt: "{{text}}"
cases:
  - case_id: a
    inputs: {text: INPUT}
    assert:
      - &check
        type: KIND
        value: VALUE
      - <<: *check
"""


def quick(workspace, kind="contains", value="a", text="a"):
    written = QUICK.replace("KIND", kind).replace("VALUE", value).replace("INPUT", text)
    return workspace.write("q.yaml", written)


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("contains", "no", "YAML reads no as False"),
        ("not-icontains", "010", "YAML reads 010 as 8"),
        ("contains-any", "[a, 1.10]", "YAML reads 1.10 as 1.1"),
        ("equals", "12:30", "YAML reads 12:30 as 750"),
        ("contains", "#tag", "YAML reads an empty value as None"),
        ("contains", '""', "empty text matches every output"),
    ],
)
def test_a_value_that_would_match_something_else_must_be_quoted(project, kind, value, message):
    path = quick(project, kind, value)
    assert project.loop("validate", path).out.count(message) == 2
    ran = project.loop("quick-eval", path, "--adapter", "echo", "--models", "m")
    listed = project.write("a.yaml", f"- type: {kind}\n  value: {value}\n")
    for ended in (ran, project.loop("score", project.write("out.txt", "False 8"), listed)):
        assert ended.code == 1
        assert message in ended.err
        assert "quote" in ended.err


@pytest.mark.parametrize("value", ["42", "0.5", '"no"', "'010'"])
def test_a_value_that_reads_as_it_was_written_needs_nothing(empty, value):
    ended = empty.loop("validate", quick(empty, value=value))
    assert (ended.code, ended.err) == (0, "")


def test_a_misread_input_or_label_is_a_warning_and_a_keyword_an_error(project):
    assert (
        "inputs.text: YAML reads 010 as 8"
        in project.loop("validate", quick(project, text="010")).err
    )
    with (project.root / "promptops/prompts/p.yaml").open("a") as prompt:
        prompt.write("output_contract: {properties: {spam: {enum: [yes, no]}}}\n")
    ended = project.eval()
    assert (ended.code, "YAML reads yes as true" in ended.err) == (0, True)
    evaluator = project.root / "promptops/evaluators/e.yaml"
    evaluator.write_text(evaluator.read_text().replace("config: {}", "config: {keywords: [off]}"))
    assert "YAML reads off as False" in project.eval("again").err
