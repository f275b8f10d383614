"""A scoring pass asks some classifiers about the same rows, within the budgets.

Every command that scores rows does it here: the pass opens the models, forecasts the calls,
refuses work that cannot finish, predicts, and checks that the model did not change meanwhile. It
returns the predictions, the spending and the notices together.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from loop.axes.reply_parser import ReplyParser, json_object
from loop.errors import ModelChanged
from loop.events import Callbacks
from loop.inference.classifier import Predictor
from loop.inference.limits import UNLIMITED, CallLimits, Estimate
from loop.inference.session import Session
from loop.inference.template import Prediction, by_axis
from loop.metrics.counts import Answers, Value
from loop.metrics.objectives import Objective
from loop.models.budget import Amount, Bill
from loop.models.providers.protocol import Body
from loop.runlog.comparisons import Paid
from loop.runlog.derived import truth_of
from loop.runlog.probabilities import as_logged, is_likeliest
from loop.runlog.records import (
    AxisAnswers,
    Calibration,
    Flip,
    Item,
    Probabilities,
    Provenance,
    Row,
    SecondRequest,
    Split,
    Unanswered,
)
from loop.runlog.setup import ScoredSetup

_LONGEST_REPLY = 2000

# The objective and the true labels, where the rows have labels.
Judged = tuple[Objective, Sequence[Value]]


@dataclass(frozen=True)
class Job:
    """This describes a piece of work to its session, and to whoever watches it."""

    name: str = ""
    """Work under the same name takes up the answers that it got before it was cut short."""
    title: str | None = None
    """It is announced with this, and with a forecast. Without a title it starts at once."""
    notices: Sequence[str] = ()
    limits: CallLimits = UNLIMITED
    callbacks: Callbacks = field(default_factory=Callbacks)
    sample: int = 0
    """Under any other number than 0, no earlier reply in the cache answers."""


@dataclass(frozen=True)
class Scored:
    """This is what one classifier answered in a pass, and what that took."""

    classifier: Predictor
    predictions: list[Prediction]
    """Each row has an answer here, even where the classifier would abstain."""
    paid: Paid
    bill: Bill | None
    """The replies cost this when they were made, whether or not they came from the cache."""
    provenance: Provenance
    notices: list[str]
    request: Body | None

    @property
    def answers(self) -> Answers:
        """Returns the answers on the primary axis."""
        return [each.labels.get(self.classifier.template.primary) for each in self.predictions]


@dataclass(frozen=True)
class ScoringPass:
    scored: list[Scored]
    """There is one for each classifier that was asked, in order."""
    paid: Paid
    """This is the total, with the check of the model."""
    check: Paid


class PassLog(Protocol):
    """A log that keeps each classifier's answers as they come, so that the pass can be resumed."""

    def answered(self, place: int) -> tuple[Answers, Provenance] | None:
        """Returns what the log already holds for the classifier at this place."""

    def spent(self) -> Amount: ...

    def begin(self) -> None:
        """Starts writing. It is called once the models have opened."""

    def add(self, place: int, scored: Scored) -> None: ...

    def void(self, error: ModelChanged, paid: Paid) -> None: ...


def judged_by(setup: ScoredSetup, rows: Sequence[Row]) -> Judged:
    return setup.open_objective(), truth_of(rows, setup.open_primary_axis())


@contextmanager
def opened(
    job: Job, classifiers: Sequence[Predictor], items: Callable[[], Iterable[Item]]
) -> Iterator[Session]:
    """Yields a session that is ready for work too long to hold in memory, a part at a time.

    The first classifier will be asked about every item, and any other only as the need arises.
    """
    with _session(job) as session:
        session.open(*classifiers)
        session.require_room(_announce(session, job, classifiers[:1], items))
        yield session


def scoring_pass(
    job: Job,
    classifiers: Mapping[str, Predictor],
    items: Sequence[Item],
    *,
    compares: bool = False,
    judged: Judged | None = None,
    log: PassLog | None = None,
) -> ScoringPass:
    """Asks each classifier about the items. Its key says on the progress bar what is being done.

    If the pass `compares` the first two, it raises `ModelChanged` where their model changed
    between them.
    """
    every = list(classifiers.values())
    earlier = {at: given for at in range(len(every)) if log and (given := log.answered(at))}
    answers = {at: given for at, (given, _) in earlier.items()}
    waiting = {at: purpose for at, purpose in enumerate(classifiers) if at not in earlier}
    with _session(job) as session:
        session.open(*every)
        for at, (_, provenance) in earlier.items():
            session.expect(every[at].model, provenance.served_models)
        expected = _announce(session, job, [every[at] for at in waiting], lambda: items)
        if log:
            log.begin()
        try:
            scored: list[Scored] = []
            for at, purpose in waiting.items():
                if log:
                    session.begin_step("ab"[at], log.spent())
                if not scored:
                    session.require_room(expected)
                scored.append(_score(session, every[at], items, purpose))
                answers[at] = scored[-1].answers
                if log:
                    log.add(at, scored[-1])
            if log:
                session.begin_step("model check", log.spent())
            if compares and len(every) > 1:
                _require_one_model(session, every, items, (answers[0], answers[1]), judged)
        except ModelChanged as error:
            if log:
                log.void(error, session.take_paid())
            raise
        check = session.take_paid()
    return ScoringPass(scored, sum((each.paid for each in scored), check), check)


def _session(job: Job) -> Session:
    return Session(
        job.limits, job.callbacks, job.name, sample=job.sample, checkpoints=bool(job.name)
    )


def _announce(
    session: Session,
    job: Job,
    classifiers: Sequence[Predictor],
    items: Callable[[], Iterable[Item]],
) -> Estimate:
    if job.title is None:
        return Estimate()
    # Two classifiers that differ only in their rule share every call.
    asking = {each.calls_key: each for each in classifiers}
    estimates = (session.forecast(each, items()) for each in asking.values())
    return session.announce(job.title, estimates, job.notices)


def _score(session: Session, classifier: Predictor, items: Sequence[Item], purpose: str) -> Scored:
    session.distrust_cache(classifier)
    predictions = session.predict(classifier, items, purpose)
    return Scored(
        classifier,
        predictions,
        session.take_paid(),
        session.take_bill(classifier.model),
        session.take_provenance(classifier.model),
        session.take_notices(),
        session.request_body(classifier),
    )


def _require_one_model(
    session: Session,
    classifiers: Sequence[Predictor],
    items: Sequence[Item],
    answers: tuple[Answers, Answers],
    judged: Judged | None,
) -> None:
    a, b = classifiers[:2]
    if evidence := session.model_change(a, b, items, answers, judged):
        raise ModelChanged(
            f"{a.model.name} changed between the two prompts ({evidence}), so there is no "
            "verdict. Run the same command again to score both anew"
        )


@dataclass(frozen=True)
class LoggedAnswers:
    """These are a classifier's results on some splits, in the form that a run's log keeps."""

    answers: dict[Split, AxisAnswers]
    probabilities: dict[Split, Probabilities]
    calibration: Calibration | None
    replies: list[str | None]
    answers_are_sampled: bool
    unanswered: list[Unanswered]
    flips: list[Flip]
    second_requests: list[SecondRequest]

    @classmethod
    def of(
        cls,
        classifier: Predictor,
        rows: Mapping[Split, Sequence[Row]],
        own: Mapping[Split, list[Prediction]],
    ) -> "LoggedAnswers":
        """Converts the model's `own` predictions, which no decision rule has been applied to."""
        every = [each for part in own.values() for each in part]
        chances = {split: logged_probabilities(classifier, part) for split, part in own.items()}
        decided = {split: classifier.decided(part) for split, part in own.items()}
        by_row = [
            (split, row.id, each)
            for split, part in rows.items()
            for row, each in zip(part, decided[split], strict=True)
        ]
        replies = [_reply_to_log(each, classifier.template.parser) for each in own.get("A", ())]
        return cls(
            answers={split: by_axis(part, every) for split, part in decided.items()},
            probabilities=chances if any(map(any, chances.values())) else {},
            calibration=classifier.calibration,
            replies=replies if any(replies) else [],
            answers_are_sampled=not all(
                is_likeliest(given, each.label)
                for split, part in own.items()
                for given, each in zip(chances[split], part, strict=True)
            ),
            unanswered=[Unanswered(split=s, id=x, cause=p.cause) for s, x, p in by_row if p.cause],
            flips=[Flip(split=s, id=x, answers=p.flip) for s, x, p in by_row if p.flip],
            second_requests=sorted({x.second_request for x in every if x.second_request}),
        )

    def fields(self, *names: str) -> dict[str, Any]:
        """Returns the fields that every record of a pass has, and the ones that are named."""
        shared = ("answers_are_sampled", "unanswered", "flips", "second_requests")
        return {name: getattr(self, name) for name in (*shared, *names)}


def logged_probabilities(classifier: Predictor, own: Sequence[Prediction]) -> Probabilities:
    axis = classifier.template.axes[classifier.template.primary]
    return [as_logged(x.probabilities.get(axis.name), several=axis.takes_several) for x in own]


def _reply_to_log(prediction: Prediction, parser: ReplyParser) -> str | None:
    """Returns the reply, cut to length, unless it holds nothing but the labels."""
    reply = (prediction.reply or "").strip()
    given = json_object(reply) if reply.startswith("{") and reply.endswith("}") else None
    is_plain = (
        given
        and all(axis.field in given for axis in parser.axes)
        and len(given) == len(parser.axes)
    )
    is_answered = prediction.label is not None and not prediction.flip
    if is_answered and (is_plain or parser.primary.read(reply)):
        return None
    if len(reply) <= _LONGEST_REPLY:
        return reply or None
    half = _LONGEST_REPLY // 2
    return f"{reply[:half]} [... {len(reply) - 2 * half:,} characters cut ...] {reply[-half:]}"
