import pytest

import loop
from loop.models.local.cues import read_cues
from loop.models.local.embedders import load_embedder
from loop.optimize.feedback import Feedback
from loop.optimize.guards import Constraints
from loop.optimize.proposers.phrases import PhraseProposer
from loop.runlog.records import Failure


def cues(prompt, **labels):
    found = read_cues(prompt, labels)
    return {axis: {name: label.cues[1:] for name, label in found[axis].items()} for axis in found}


@pytest.mark.parametrize("model", ["local", "local:words"])
def test_answers_follow_the_prompt(model):
    text = "A frigate left harbour."
    assert set(loop.classify(text, model=model)) == {"category", "operational_domain", "region"}
    for label in ("policy", "industry"):
        prompt = f"- {label}: a frigate left harbour; frigates leaving harbours"
        assert loop.classify(text, prompt, model=model)["category"] == label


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


def test_the_proposer_mines_general_phrases_and_spares_the_frozen_block():
    prompt = "Fixed:\n- spam: ads\n- ham: letters\n"
    failure = Failure(
        id="1",
        text_snippet="Win lottery prizes in Utopia, 500 letters",
        true_label="spam",
        predicted_label="ham",
    )
    feedback = Feedback(
        prompt,
        "kind",
        {"kind": ["spam", "ham"]},
        [failure],
        {"spam->ham": 1},
        Constraints(500, ["Fixed:"]),
    )
    (edit,) = PhraseProposer(load_embedder("local:words")).propose([feedback])
    added = edit.prompt.removeprefix(prompt)
    assert added.startswith("\nMore on kind:\n- spam: ") and "lottery" in added
    assert "utopia" not in added and "500" not in added
    assert "1 of the 1 come out right" in edit.rationale


def test_a_failed_download_names_the_model_that_needs_none(api, cli, tmp_path):
    hub = {"HF_ENDPOINT": api.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    result = cli("run", HF_TOKEN="made-up-key", HF_HUB_OFFLINE="1", **hub)
    assert result.returncode == 1
    assert "local:words" in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "runs").exists()
