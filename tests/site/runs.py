"""A run with a story to tell, and ways to read a built site."""

import base64
import gzip
import re

from bs4 import BeautifulSoup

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


def files_in(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def everything_in(folder):
    """The site's text, with every compressed part unpacked."""
    pages = b"".join(files_in(folder).values())
    blob = re.compile(rb'id="blob-\w+">([^<]*)<')
    unpacked = (gzip.decompress(base64.b64decode(packed)) for packed in blob.findall(pages))
    return b"".join([blob.sub(b"", pages), *unpacked]).decode()


def text_of(page, selector="body"):
    parts = BeautifulSoup(page.read_bytes(), "html.parser").select(selector)
    return " ".join(" ".join(part.get_text() for part in parts).split())
