"""Runs with a story to tell, and ways to read a built site."""

import base64
import gzip
import re

from bs4 import BeautifulSoup

from loop.runlog.derived import build_held_out, build_iteration, build_summary, split_hash
from loop.runlog.records import Row, RunMetadata
from tests.runlog.logs import rows, write_run

START = """Name the animal.
- cat: purrs; sleeps in the sun for most of the day; keeps well clear of water
- dog: barks
Answer with one word.
"""
CLIMBS = START.replace("water", "water; climbs tall trees")
FETCHES = CLIMBS.replace("barks", "barks; fetches sticks")


def branching_run(path, **metadata):
    """Edits 1 and 3 are kept. Edit 2 is a dead end, and edit 4 reverts the winner, edit 3."""
    table = rows()
    table["C"][39]["text"] = "The vet’s “café” cat won’t come down"

    def edit(parent, prompt, summary, **wrong):
        told = {
            "edit_summary": summary,
            "rationale": f"Because: {summary}",
            "failures_read": ["A0"],
        }
        return {"parent": parent, "prompt": prompt, "proposer_request": summary} | told | wrong

    steps = [
        {"A": range(12), "B": range(24), "C": range(24)},
        edit(0, CLIMBS, "Cats climb", A=range(6), B=range(8), C=range(8)),
        edit(1, CLIMBS.replace("barks", "barks; fetches balls"), "Balls", A=[0], B=range(9), C=[0]),
        edit(1, FETCHES, "Dogs fetch", A=[0], B=range(6), C=[0, 1, 39]),
        edit(3, CLIMBS, "Undo that", A=range(6), B=range(8), C=range(8)),
    ]
    return write_run(path, *steps, table=table, start_prompt=START, **metadata)


def filter_run(path):
    """Edit 1 wins and misses the floor on C. Edit 2 is more precise, and misses it on B."""
    truth = ["spam"] * 10 + ["fine"] * 10
    flags = [["spam"] * caught + ["fine"] * (20 - caught) for caught in (20, 12, 6)]
    first = {"A": [flags[1][0], None, *flags[1][2:]], "B": flags[1], "C": flags[2]}
    cut_off = [{"split": "A", "id": "A-row-1", "cause": "truncated"}]
    return _run_of(
        path,
        {"labels": ["spam", "fine"]},
        truth,
        [(flags[0], {}), (first, {"unanswered": cut_off}), (flags[2], {})],
        objective={"name": "precision", "label": "spam", "floors": {"spam": {"recall": 0.9}}},
        proposer="agent",
        proposer_route="agent",
        proposer_note="A model, in a chat.",
    )


def tagging_run(path):
    truth = [["a", "b"], [], ["b"], ["a"]] * 5
    read = [{"id": "A-row-0", "true_label": ["a", "b"], "predicted_label": []}]
    steps = [([[]] * 20, {}), (truth, {"failures_read": read}), ([["a"]] * 20, {})]
    axis = {"labels": ["a", "b"], "kind": "multi"}
    return _run_of(path, axis, truth, steps, objective={"name": "micro_f1"}, held_out="end")


def graded_run(path):
    truth = ["low", "mid", "high"] * 6
    axis = {"labels": truth[:3], "kind": "ordinal"}
    steps = [(truth[::-1], {}), (truth, {})]
    return _run_of(path, axis, truth, steps, objective={"name": "weighted_kappa"})


def _run_of(path, axis, truth, steps, **settings):
    """Each step has its answers, for every split or by split, and its other fields."""

    def row(split, at, label):
        fields = {"question": f"asked{split}{at}", "answer": f"told{split}{at}"}
        notes = "Reviewer Quillfeather is sure" if split == "A" else None
        about = {"fields": fields, "notes": notes, "group": f"firm{split}{at // 2}"}
        return Row(id=f"{split}-row-{at}", text=str(fields), labels={"kind": label}, **about)

    table = {split: [row(split, *place) for place in enumerate(truth)] for split in "ABC"}
    metadata = RunMetadata(
        model="my-model",
        start_prompt="Judge.",
        axes={"kind": {"role": "primary"} | axis},
        text_columns=["question", "answer"],
        rows=table,
        split_hashes={split: split_hash(table[split]) for split in table},
        **settings,
    )
    records, held_out = [], None
    for number, (given, observed) in enumerate(steps):
        answers = {s: {"kind": given[s] if isinstance(given, dict) else given} for s in "ABC"}
        if number and metadata.held_out == "end":
            on_c = answers.pop("C")
            held_out = held_out or build_held_out(metadata, on_c)
        prompt = "Judge." + " As Quillfeather did." * number
        parent = records[-1] if records else None
        records.append(build_iteration(metadata, number, parent, prompt, answers, **observed))
    records = [metadata, *records, build_summary(records, "out of ideas", held_out)]
    path.write_text("".join(f"{record.model_dump_json()}\n" for record in records))
    return path


def files_in(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def everything_in(folder):
    """The site's text, with every compressed part unpacked."""
    files = files_in(folder).items()
    texts = (gzip.decompress(x) if name.endswith(".gz") else x for name, x in files)
    pages = b"".join(text for text in texts if not text.startswith(b"\x89PNG"))
    blob = re.compile(rb'id="blob-\w+">([^<]*)<')
    unpacked = (gzip.decompress(base64.b64decode(packed)) for packed in blob.findall(pages))
    return b"".join([blob.sub(b"", pages), *unpacked]).decode()


def text_of(page, selector="body"):
    parts = BeautifulSoup(page.read_bytes(), "html.parser").select(selector)
    return " ".join(" ".join(part.get_text() for part in parts).split())
