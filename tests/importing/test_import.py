import json
import pickle
from pathlib import Path

import pytest

import loop
from loop.importing.search import read_search
from loop.runlog.reader import read_log
from tests.tickets import PROMPT, PROMPT_WITH_EVERY_CUE, write_csv

RESULT = {
    "candidates": [{"system": PROMPT}, {"system": PROMPT_WITH_EVERY_CUE}, {"system": "Guess."}],
    "parents": [[None], [0], [1]],
    "val_subscores": [{"0": 0, "1": 1}, {"0": 1, "1": 1}, {"0": 0, "1": 0}],
}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def saved(path, value):
    path.write_text(json.dumps(value))
    return path


def test_a_result_and_its_run_folder_give_the_same_search(task, model, tmp_path):
    result = model.optimize(run_dir=str(folder := tmp_path / "run"))
    (folder / "gepa_state.bin").write_bytes(pickle.dumps(Trap(tmp_path / "sprung")))
    sources = result, saved(tmp_path / "result.json", result.to_dict()), folder
    for number, source in enumerate(sources):
        log = read_log(loop.import_run(source, task, model=model, out=tmp_path / f"{number}"))
        assert [[step.parent] for step in log.iterations] == result.parents
        scores = [step.optimizer_score for step in log.iterations]
        assert scores == pytest.approx(result.val_aggregate_scores, abs=1e-4)
        assert log.best == result.best_idx and loop.verify(log.path)
    (folder / "candidate_tree.html").unlink()
    unscored = loop.report(loop.import_run(folder, task, model=model, out=tmp_path / "last"))
    assert "last candidate is taken as the winner" in " ".join(unscored.notes)
    assert "the best iteration" in unscored.verification.unchecked
    assert not (tmp_path / "sprung").exists()


def test_seen_rows_are_left_out_and_unknown_ones_are_owned_up_to(task, model, cli, api, tmp_path):
    source = saved(tmp_path / "result.json", RESULT)
    seen = write_csv(tmp_path / "seen.csv", model.examples(model.train + model.held_out[:8]))
    command = "import", source, "--task", task, "--model", "anthropic", "--json"
    known = json.loads(cli(*command, "--seen", seen, "--out", "known.jsonl").stdout)
    assert (known["verdict"], known["splits"]["C"]["n"], known["best_iteration"]) == (
        "improved",
        40,
        1,
    )
    assert 80 <= len(api.calls) <= 100 and known["price"]["tokens"] == api.billed_tokens
    assert "overcharge" in loop.export(tmp_path / "known.jsonl", format="request")
    (winner := tmp_path / "winner.md").write_text(PROMPT_WITH_EVERY_CUE)
    assert loop.versus(task, b=winner, model=model, out=tmp_path / "v1").n == 40
    unknown = loop.import_run(source, task, model="local:words", out=tmp_path / "unknown.jsonl")
    for result in (loop.report(unknown), loop.versus(task, b=unknown, out=tmp_path / "v2")):
        assert result.headline.startswith("Unconfirmed") and "--seen" in " ".join(result.notes)
    assert loop.verify(loop.run(from_log=unknown, max_iterations=0, out=tmp_path / "next"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps(RESULT), "is a pickle"),
        (b"{", "is not JSON"),
        (b"[1]", "holds no optimizer's run"),
        (RESULT | {"candidates": []}, "candidates: List should have at least 1"),
        (RESULT | {"parents": [[None], [2], [1]]}, "a parent of candidate 1"),
        (RESULT | {"parents": []}, "one list of them for each candidate"),
        (RESULT | {"best_idx": 3}, "no candidate 3"),
    ],
)
def test_a_bad_source_is_refused_before_any_call(task, model, tmp_path, content, message):
    source = tmp_path / "source.json"
    source.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(loop.LoopError, match=message):
        loop.import_run(source, task, model=model, out=tmp_path / "log")
    assert not model.calls and not (tmp_path / "log").exists()


def test_seen_rows_are_found_in_a_template_and_a_file_without_them_is_refused(
    task, model, tmp_path
):
    filler = "Read the ticket below, and then name the one team that should take it up."
    wrapped = [{"question": f"{filler} {row['text']} Team:"} for row in model.held_out[:2]]
    log = loop.import_run(RESULT, task, model=model, seen=wrapped, out=tmp_path / "1")
    assert loop.report(log).splits["C"].n == 46
    ids = write_csv(tmp_path / "ids.csv", [{"id": row["id"]} for row in model.train])
    for seen, message in ((ids, "no text in a column text"), (["missing.csv"], "missing.csv")):
        with pytest.raises(loop.LoopError, match=message):
            loop.import_run(RESULT, task, model=model, seen=seen, out=tmp_path / "2")


FIELDS = [
    {"prefix": "Text:", "description": "${text}"},
    {"prefix": "Topic:", "description": "billing is for money"},
]
PREDICTOR = {"demos": [], "signature": {"instructions": "Route it.", "fields": FIELDS}}
DESCRIBED = "Route it.\n\nFields:\nTopic: billing is for money"


@pytest.mark.parametrize(
    ("program", "prompt", "notice"),
    [
        (PREDICTOR, DESCRIBED, "seed"),
        ({"candidates": PREDICTOR}, DESCRIBED, "seed"),
        ({"demos": PREDICTOR}, DESCRIBED, "seed"),
        (
            PREDICTOR | {"fields": {"topic": {"weights": {"login": 2}, "instructions": "Pick."}}},
            f"{DESCRIBED}\ntopic: Pick.",
            "decision settings (weights)",
        ),
        ({"p": {"demos": [], "signature_instructions": "Old."}}, "Old.", "descriptions"),
        (
            {"p": {"signature_instructions": "Old.", "extended_signature_instructions": "Tuned."}},
            "Tuned.",
            "descriptions",
        ),
    ],
)
def test_a_program_gives_all_its_words_or_says_what_is_missing(program, prompt, notice):
    search = read_search(program, PROMPT)
    assert [*search.candidates[1].parts.values()] == [prompt] and notice in search.notices[-1]
