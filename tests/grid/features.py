"""The features that a classifier can have, and a loopback model that can serve any mix of them.

To put a new feature in the grid, add it to `FEATURES`.
"""

import json
import math
import re
from dataclasses import dataclass, field

import loop
from loop.runlog.reader import read_log
from tests.tickets import CUES, PROMPT, ticket_rows, write_csv

MODEL = "openai:grid"
HELP = "Know every cue."
TOPICS = {cue: topic for topic, cues in CUES.items() for cue in cues}
OPPOSITE = {"billing": "login", "login": "billing", "shipping": "shipping"}
ROW = re.compile(rf"({'|'.join(TOPICS)}) trouble, (\w+), reference \w(\w)(\w)")
SCHEMA = {
    "type": "object",
    "properties": {"topic": {"type": "string", "enum": [*CUES]}},
    "required": ["topic"],
}


@dataclass
class Recipe:
    """What the features ask of the task, the run and the model."""

    top: list = field(default_factory=list)
    axis: list = field(default_factory=list)
    tables: list = field(default_factory=list)
    request: dict | None = None
    columns: tuple = ("text",)
    options: dict = field(default_factory=dict)
    calibrate: dict | None = None
    names: tuple = ()

    def own_request(self, **keys):
        base = {"model": "grid", "messages": [{"role": "system", "content": PROMPT}]}
        self.request = (self.request or base) | keys


def _turns(recipe):
    recipe.own_request(temperature=0.3)
    earlier = [("user", "I was charged twice"), ("assistant", '{"topic": "billing"}')]
    recipe.request["messages"] += [{"role": role, "content": text} for role, text in earlier]


def _tool(recipe):
    tool = {"type": "function", "function": {"name": "route", "parameters": SCHEMA}}
    recipe.own_request(tools=[tool], tool_choice="required")


def _pattern(recipe):
    recipe.axis.append(r"reply_pattern = 'Queue: (\w+)'")
    recipe.tables.append('[reply]\nformat = "text"')


def _swap(recipe):
    recipe.columns = ("text", "other text")
    recipe.tables.append('[swap]\ncolumns = ["text", "other text"]\nlabels = ["billing", "login"]')


def _calibrated(**options):
    def apply(recipe):
        recipe.options["logprobs"] = True
        recipe.calibrate = (recipe.calibrate or {}) | options

    return apply


# Each feature changes the recipe, and has a test of whether the measured classifier really has it.
FEATURES = {
    "examples": (lambda r: r.options.update(examples=3), lambda log, c: c.examples),
    "turns": (_turns, lambda log, c: c.request),
    "tool": (_tool, lambda log, c: c.reply.format == "tool"),
    "pattern": (_pattern, lambda log, c: c.axes["topic"].reply_pattern),
    "swap": (_swap, lambda log, c: c.swap),
    "probabilities": (
        lambda r: r.options.update(logprobs=True),
        lambda log, c: log.iterations[log.best].probabilities,
    ),
    "calibration": (_calibrated(), lambda log, c: "calibration" in c.parts),
    "abstention": (_calibrated(min_accuracy=0.55), lambda log, c: "abstention rule" in c.parts),
    "floor": (
        lambda r: r.tables.append("[objective]\nfloors = { shipping = { recall = 0.3 } }"),
        lambda log, c: log.metadata.objective.floors,
    ),
    "axes": (
        lambda r: r.tables.append('[axes.tone]\nrole = "tracked"\nlabels = ["calm", "angry"]'),
        lambda log, c: log.iterations[log.best].scores["C"].tracked,
    ),
    "multi-label": (
        lambda r: r.axis.append('kind = "multi"'),
        lambda log, c: c.open_primary_axis().takes_several,
    ),
    "raised limit": (lambda r: None, lambda log, c: "more_room" in log.second_requests),
    "prose": (lambda r: None, lambda log, c: "schema_in_words" in log.second_requests),
    "imported": (lambda r: None, lambda log, c: log.metadata.optimizer),
    "trimmed": (lambda r: None, lambda log, c: len(c.prompt) < len(log.metadata.start_prompt)),
}
_NEED_PROBABILITIES = {"probabilities", "calibration", "abstention"}
# No classifier has a feature from each side of one of these.
CONFLICTS = [
    ({"tool", "multi-label", "prose"}, _NEED_PROBABILITIES),
    ({"imported"}, {"examples", *_NEED_PROBABILITIES}),
    ({"trimmed"}, {"examples", "imported"}),
    ({"raised limit", "prose"}, {"turns", "tool"}),
    ({"pattern"}, {"tool", "axes", "multi-label", "prose"}),
    ({"multi-label"}, {"swap", "tool", "turns"}),
    ({"axes"}, {"tool", "turns"}),
    ({"prose"}, {"examples", "raised limit"}),
]


def go_together(one, other):
    return not any({one, other} & left and {one, other} & right for left, right in CONFLICTS)


def recipe_for(names):
    recipe = Recipe(names=tuple(names))
    for name in names:
        FEATURES[name][0](recipe)
    return recipe


def rows_for(recipe, count, prefix):
    rows = ticket_rows(count, prefix)
    for row in rows if len(recipe.columns) > 1 else ():
        cue, rest = row["text"].split(" ", 1)
        row["other text"] = f"{CUES[OPPOSITE[row['topic']]][CUES[row['topic']].index(cue)]} {rest}"
    return rows


def write_task(recipe, folder):
    folder.mkdir()
    write_csv(folder / "train.csv", rows_for(recipe, 66, "t"))
    write_csv(folder / "test.csv", rows_for(recipe, 12, "h"))
    top, prompt = [f"text_columns = {json.dumps(recipe.columns)}"], PROMPT
    message = "\n".join(f"{{{{{name}}}}}" for name in recipe.columns)
    if recipe.request:
        turns = [*recipe.request["messages"], {"role": "user", "content": message}]
        (folder / "app.json").write_text(json.dumps(recipe.request | {"messages": turns}))
        top.append('request = "app.json"')
    else:
        # The schema goes into the instructions, unless they are the message itself.
        (folder / "prompt.md").write_text(prompt + message * ("prose" in recipe.names))
    is_plain = recipe.columns == ("text",) and not recipe.request and "prose" not in recipe.names
    lines = [
        'name = "grid"',
        *([] if is_plain else top),
        '[data]\ntrain = "train.csv"\ntest = "test.csv"',
        f'[axes.topic]\nrole = "primary"\nlabels = {json.dumps([*CUES])}',
        *recipe.axis,
        *recipe.tables,
    ]
    (folder / "task.toml").write_text("\n".join(lines) + "\n")
    return folder


def measure(recipe, task):
    """Returns the log of a run, or of what follows it, whose winner has the recipe's features."""
    start = (task / "prompt.md").read_text() if not recipe.request else PROMPT
    out, edited = task.parent / "runs" / "run.jsonl", f"{HELP}\n{start}"
    if "imported" in recipe.names:
        search = {
            "candidates": [{"system": start}, {"system": edited}],
            "parents": [[None], [0]],
            "val_subscores": [{"0": 0}, {"0": 1}],
        }
        (saved := task.parent / "gepa.json").write_text(json.dumps(search))
        return read_log(loop.import_run(saved, task, model=MODEL, seen=task / "train.csv", out=out))
    options = {"max_iterations": 1, "target": 2, "proposer": lambda _: (edited, "", "")}
    loop.run(task, model=MODEL, out=out, **options, **recipe.options)
    if recipe.calibrate is not None:
        out = loop.calibrate(out, **recipe.calibrate).log
    return read_log(loop.trim(out).log if "trimmed" in recipe.names else out)


class Model:
    """Without `HELP` it mostly guesses. With it, it is unsure of some rows, and leans
    to billing.
    """

    def __init__(self, recipe):
        self.names = recipe.names
        self.bodies = []

    def __call__(self, body):
        self.bodies.append(body)
        cue, tone, ones, tens = ROW.search(body["messages"][-1]["content"]).groups()
        number = ord(ones) - 97 + 10 * (ord(tens) - 97)
        chances = self._chances(TOPICS[cue], number // 3, HELP in json.dumps(body))
        label = max(chances, key=chances.get)
        usage = {"prompt_tokens": 9, "completion_tokens": 9}
        choice = self._choice(body, label, "calm" if tone == "please" else "angry")
        if body.get("logprobs") and (text := choice["message"]["content"]):
            before, _, after = text.partition(label)
            top = [{"token": x, "logprob": math.log(p)} for x, p in chances.items()]
            tokens = [{"token": x, "logprob": 0, "top_logprobs": []} for x in (before, after)]
            tokens.insert(1, {"token": label, "logprob": math.log(chances[label])})
            tokens[1]["top_logprobs"] = top
            choice["logprobs"] = {"content": [each for each in tokens if each["token"]]}
        return {"choices": [choice], "usage": usage, "model": "grid"}

    def _chances(self, truth, place, is_helped):
        wrong = {"billing": "shipping", "login": "shipping", "shipping": "login"}[truth]
        weights = dict.fromkeys(CUES, 0.02)
        if not is_helped:
            weights[truth if place % 5 == 0 else wrong] = 0.9
        elif place % 4 == 1:
            weights = dict.fromkeys(CUES, 0.3) | {wrong: 0.4, truth: 0.25}
        elif truth == "shipping" and place % 2 == 0:
            weights |= {"billing": 0.5, truth: 0.45, "login": 0.001}
        else:
            weights[truth] = 5
        return {label: weight / sum(weights.values()) for label, weight in weights.items()}

    def _choice(self, body, label, tone):
        fields = {"topic": [label] if "multi-label" in self.names else label}
        text = json.dumps(fields | ({"tone": tone} if "axes" in self.names else {}))
        if "raised limit" in self.names and body["max_tokens"] < 4400:
            return {"message": {"content": ""}, "finish_reason": "length"}
        if "tools" in body:
            calls = [{"function": {"name": "route", "arguments": text}}]
            return {"message": {"tool_calls": calls}, "finish_reason": "tool_calls"}
        if "prose" in self.names and "JSON Schema" not in json.dumps(body["messages"]):
            text = "I would rather not say."
        text = f"Let me see. Queue: {label}" if "pattern" in self.names else text
        return {"message": {"content": text}, "finish_reason": "stop"}
