"""Has both variants, and any judge, answer every text of a pool."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace

from loop.decide.settle.traffic import PoolText, digest
from loop.decide.versus.compare import require_one_model
from loop.events import Callbacks
from loop.inference.limits import CallLimits
from loop.inference.predictor import Predictor
from loop.inference.session import Session
from loop.metrics.counts import Value
from loop.metrics.influence import key_of
from loop.models.model import Model
from loop.present.numbers import count, listing
from loop.runlog.comparisons import Paid, Pattern, Variant, VariantId
from loop.runlog.records import Provenance

Answers = list[Value | None]


@dataclass(frozen=True)
class AnsweredTexts:
    texts: list[PoolText]
    variants: dict[str, Variant]
    """Keyed `a`, `b` and, if there is one, `judge`."""
    patterns: list[Pattern]
    """The distinct sets of answers."""
    places: list[int]
    """Of each text, among the patterns."""
    paid: Paid
    provenance: Provenance


def answer_texts(
    variants: dict[VariantId, Predictor],
    judge: Model | None,
    texts: list[PoolText],
    notices: list[str],
    limits: CallLimits,
    callbacks: Callbacks,
) -> AnsweredTexts:
    predictors: dict[str, Predictor] = {"a": variants["a"], "b": variants["b"]}
    names = {name: f"{each.source} on {each.model.name}" for name, each in predictors.items()}
    if judge:
        predictors["judge"] = replace(variants["a"], model=judge, calibration=None)
        names["judge"] = "the judge"
    records = {name: predictor.record for name, predictor in predictors.items()}
    items, axis = [row.item for row in texts], variants["a"].template.primary
    with Session(limits, callbacks, f"settle {digest(records)}", checkpoints=True) as session:
        session.open(*predictors.values())
        expected = session.announce(
            f"Asking {listing([*names.values()])} about {count(len(items), 'text')}",
            (session.forecast(predictor, items) for predictor in predictors.values()),
            notices,
        )
        session.require_room(expected)
        answers: list[Answers] = []
        for name, predictor in predictors.items():
            predictions = session.predict(predictor, items, f"Asking {names[name]}")
            answers.append([each.labels.get(axis) for each in predictions])
            if name == "b":
                require_one_model(session, variants, items, (answers[0], answers[1]))
        provenance = session.take_provenance(variants["a"].model, variants["b"].model)
        return AnsweredTexts(texts, records, *_patterns(texts, answers), session.paid(), provenance)


def _patterns(texts: list[PoolText], answers: list[Answers]) -> tuple[list[Pattern], list[int]]:
    known: dict[Hashable, int] = {}
    examples: dict[int, dict[str, Value | None]] = {}
    sizes, places = Counter[int](), []
    for row, given in zip(texts, zip(*answers, strict=True), strict=True):
        place = known.setdefault(tuple(map(key_of, given)), len(known))
        examples.setdefault(place, dict(zip(("a", "b", "judge"), given, strict=False)))
        sizes[place] += row.repeats
        places.append(place)
    return [Pattern(**given, rows=sizes[place]) for place, given in examples.items()], places
