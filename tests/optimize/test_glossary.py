import pytest

import loop
from loop.optimize.proposers.glossary_terms import typical_terms
from loop.runlog.reader import read_log
from tests.tickets import PROMPT, make_task


@pytest.fixture
def first_edit(tmp_path):
    def first_edit(prompt):
        task = make_task(tmp_path / "task", prompt=prompt)
        log = loop.run(task, model="local:words", out=tmp_path / "run.jsonl", max_iterations=1)
        return read_log(log).iterations[1]

    return first_edit


def test_a_term_is_whole_words_that_several_rows_of_one_label_share():
    spam = [
        "win lottery prizes in Utopia, 500 e-mails",
        "more lottery prizes from Utopia: 500 e-mails",
    ]
    terms = typical_terms(
        [*spam, "more letters", "a reply"], [["spam"], ["spam"], ["ham"], ["ham"]]
    )
    assert set(terms["spam"]) == {"lottery", "prizes", "lottery prizes", "e-mails"}
    assert terms["ham"] == {}


def test_a_cue_that_misleads_is_dropped(first_edit):
    step = first_edit(PROMPT.replace("billing: invoice", "billing: invoice; lockout courier"))
    assert "- billing: invoice\n" in step.prompt and "lockout courier" in step.agent_rationale
    assert "dropped 1 misleading cue" in step.edit_summary


def test_labels_defined_in_a_frozen_block_get_their_terms_elsewhere(first_edit):
    frozen = PROMPT.replace("\nTone rules:\n", "").replace("Topics:", "Tone rules:")
    step = first_edit(frozen)
    assert step.prompt.startswith(f"{frozen}\nMore on topic:\n- ")
    assert step.scores["A"].objective > 0.5
