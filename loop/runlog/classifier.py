"""A classifier as plain data: everything that decides its answers, and a digest of that.

Logs, exports and pages describe a classifier with this one value. A result belongs to the
classifier on which it was measured, and to no other.
"""

import hashlib
import json
from typing import Any

from loop.runlog.records import FUNCTION_PREFIX, Calibration, Row
from loop.runlog.setup import ClassifierSetup
from loop.text import listing


class ClassifierSpec(ClassifierSetup):
    """A model, the request that it is sent, and the rule that turns its replies into answers."""

    model: str
    fingerprint: str | None = None
    """This tells the model from another of the same name. The oldest logs have none."""
    prompt: str
    examples: list[Row] = []
    calibration: Calibration | None = None

    @property
    def parts(self) -> dict[str, Any]:
        """Returns each part that it has, under the name by which a reader knows that part."""
        rule, reply = self.calibration or Calibration(), self.reply
        reading = {
            name: [axis.reply_field, axis.reply_pattern]
            for name, axis in self.axes.items()
            if axis.reply_field or axis.reply_pattern
        }
        request = self.model_dump(
            include={"text_columns", "template", "prompt_is_message", "request"},
            exclude_defaults=True,
        )
        parts = {
            "model": [short_name(self.model), self.fingerprint],
            "labels": [[name, x.kind, list(x.labels)] for name, x in self.open_axes().items()],
            "request": request,
            "reply settings": reply.model_dump(exclude={"logprobs"}, exclude_defaults=True)
            | ({"reading": reading} if reading else {}),
            "log-probabilities": reply.logprobs,
            "asking in both orders": self.swap and self.swap.model_dump(exclude_defaults=True),
            # An editor may add or remove a file's last line end.
            "instructions": self.prompt.rstrip(),
            "examples": [[row.text, row.labels] for row in self.examples],
            "calibration": rule.bias and [rule.temperature, rule.bias],
            "abstention rule": rule.min_confidence,
        }
        return {name: part for name, part in parts.items() if part}

    @property
    def digest(self) -> str:
        canonical = json.dumps(self.parts, sort_keys=True, separators=(",", ":"))
        return f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"

    def differences(self, other: "ClassifierSpec") -> list[str]:
        """Names the parts in which the two differ. Without any, they are one classifier."""
        own, others = self.parts, other.parts
        if None in (self.fingerprint, other.fingerprint):
            own["model"], others["model"] = short_name(self.model), short_name(other.model)
        return [name for name in own | others if own.get(name) != others.get(name)]


def short_name(model: str) -> str:
    """Drops a function's module, which is in its name only where it was named on a command line."""
    if not model.startswith(FUNCTION_PREFIX):
        return model
    return FUNCTION_PREFIX + model.rpartition(":")[2]


def derivation(before: ClassifierSpec, after: ClassifierSpec) -> str | None:
    """Says what a classifier kept and dropped of the one that it was made from, if they differ."""
    if not (changed := before.differences(after)):
        return None
    remaining = after.parts
    by_verb = {
        "keeps": [name for name in before.parts if name not in changed and name != "labels"],
        "changes": [name for name in changed if name in remaining],
        "drops": [name for name in changed if name not in remaining],
    }
    clauses = [
        f"{verb} the {listing(names, len(names))}" for verb, names in by_verb.items() if names
    ]
    return "; it ".join(clauses)
