import re

import pytest

from tests.tickets import CUES, PROMPT, make_task, ticket_rows

TOPICS = {cue: topic for topic, cues in CUES.items() for cue in cues}


class StandIn:
    """It knows the cue words that its prompt lists, and as a proposer adds those of its rows."""

    train, validation, held_out = ticket_rows(24), ticket_rows(12, "v"), ticket_rows(48, "h")

    def __init__(self):
        self.calls = []

    def __call__(self, prompt, text):
        self.calls.append(text)
        cue = next(word for word in re.findall(r"\w+", text) if word in TOPICS)
        return TOPICS[cue] if cue in prompt else "shipping"

    @staticmethod
    def rewrite(request):
        return "Cues: " + " ".join(cue for cue in TOPICS if cue in request)

    def optimize(self, train=None, **more):
        gepa = pytest.importorskip("gepa")
        return gepa.optimize(
            **{
                "seed_candidate": {"system": PROMPT},
                "trainset": self.examples(train or self.train),
                "valset": self.examples(self.validation),
                "task_lm": lambda messages: self(*(each["content"] for each in messages)),
                "reflection_lm": lambda text: f"It lacks cues.\n```\n{self.rewrite(text)}\n```",
                "max_metric_calls": 150,
            }
            | more
        )

    @staticmethod
    def examples(rows):
        return [
            {"input": row["text"], "answer": row["topic"], "additional_context": {}} for row in rows
        ]


@pytest.fixture
def model():
    return StandIn()


@pytest.fixture
def task(tmp_path):
    return make_task(tmp_path / "task", StandIn.train + StandIn.validation, StandIn.held_out)
