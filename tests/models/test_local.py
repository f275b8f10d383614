import os

import pytest

import loop
from loop.axes.axis import SingleAxis
from loop.models.embedders import MiniLmEmbedder, read_cues


def cues(prompt, **labels):
    found = read_cues(prompt, {name: SingleAxis(name, own) for name, own in labels.items()})
    return {axis: {name: label.cues[1:] for name, label in found[axis].items()} for axis in found}


@pytest.mark.parametrize("model", ["local", "local:words"])
def test_answers_follow_the_prompt(model):
    text = "A frigate left harbour."
    assert set(loop.classify(text, model=model)) == {"category", "operational_domain", "region"}
    for label in ("policy", "industry"):
        prompt = f"- {label}: a frigate left harbour; frigates leaving harbours"
        assert loop.classify(text, prompt, model=model)["category"] == label


def test_the_local_model_turns_its_runtimes_telemetry_off(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    MiniLmEmbedder()
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_definitions_rules_and_examples_are_cues():
    prompt = (
        "1. **Spam**: ads; scams\n   also: prizes\n"
        'If it asks for help, say ham.\n"win big" -> spam\nSpam or ham.'
    )
    assert cues(prompt, kind=["spam", "ham"])["kind"] == {
        "spam": ["ads", "scams", "prizes", "win big"],
        "ham": ["If it asks for help, say ham."],
    }


def test_a_label_on_two_axes_belongs_to_its_section():
    prompt = "Urgent:\n- yes: today\n\nPolite:\n- yes: thanks\n- a: b: colon"
    found = cues(prompt, urgent=["yes", "no"], polite=["yes", "a", "a: b"])
    assert (found["urgent"]["yes"], found["polite"]["yes"]) == (["today"], ["thanks"])
    assert found["polite"]["a: b"] == ["colon"]


def test_a_definition_may_hold_thousands_of_colons():
    definition = "say: " * 50_000 + "it"
    assert cues(f"**spam**: {definition}", kind=["spam", "ham"])["kind"]["spam"] == [definition]


def test_a_failed_download_names_the_model_that_needs_none(api, cli, tmp_path):
    hub = {"HF_ENDPOINT": api.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    result = cli("run", HF_TOKEN="made-up-key", HF_HUB_OFFLINE="1", **hub)
    assert result.returncode == 1
    assert "local:words" in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "runs").exists()
