"""GEPA on this project's classifier and splits, with our proposer or with its own reflection."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import log
from typing import Any, NamedTuple

from gepa.adapters.confidence_adapter.confidence_adapter import ConfidenceAdapter, _build_feedback
from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from benchmarks.search.trial import Point, SearchTrial, Trace, score
from loop.inference.session import Session
from loop.inference.template import Prediction
from loop.optimize.feedback import Feedback, Proposal
from loop.optimize.guards import Guards, PromptVersion
from loop.optimize.plan import RunPlan
from loop.optimize.proposers.sources import ProposerContext
from loop.runlog.derived import truth_of
from loop.runlog.records import Item, Row

# Its default of 3 is much weaker, and its example's 20 rows a label would take all of a small A.
MINIBATCH = 35


class Candidate(NamedTuple):
    evaluations: int
    """GEPA had classified so many rows when it knew this prompt's score."""
    score: float
    """This is its own score on B."""
    prompt: str


def _predict(plan: RunPlan, session: Session, prompt: str, rows: list[Row]) -> list[Prediction]:
    return session.predict(plan.predictor(prompt), [Item.of(row) for row in rows])


class ReflectionAdapter(ConfidenceAdapter):
    """This is GEPA's adapter for classification, with its own score, feedback and thresholds.

    Only the labels' probabilities come from our classifier, in place of a server's logprobs.
    """

    def __init__(self, plan: RunPlan, session: Session) -> None:
        super().__init__(model=lambda messages: None, field_path=plan.axis.name)
        self._plan, self._session = plan, session

    def evaluate(self, batch: Any, candidate: dict[str, str], capture_traces: bool = False) -> Any:
        given = _predict(self._plan, self._session, candidate["prompt"], batch)
        traces = [*map(self._trace, batch, given)]
        scores = [trace["score"] for trace in traces]
        return EvaluationBatch(traces, scores, traces if capture_traces else None)

    def _trace(self, row: Row, given: Prediction) -> dict[str, Any]:
        truth, answer = str(row.labels[self.field_path]), str(given.label)
        chances = given.probabilities.get(self.field_path, {})
        logprob = log(chances[answer]) if answer in chances else None
        likeliest = Counter(chances).most_common(self.top_logprobs)
        feedback = _build_feedback(
            is_correct=answer == truth,
            expected=truth,
            got=answer,
            logprob_score=logprob,
            top_alternatives=[{"token": label, "probability": p} for label, p in likeliest],
            additional_context={},
            high_confidence_prob=self.high_confidence_threshold,
            low_confidence_prob=self.low_confidence_threshold,
        )
        return {
            "data": {"input": row.text},
            "parsed_value": answer,
            "logprob_score": logprob,
            "score": self.scoring_strategy.score(answer == truth, logprob),
            "feedback": feedback,
        }


class LoopAdapter:
    """This has the loop's keyless proposer write GEPA's edits."""

    def __init__(self, plan: RunPlan, session: Session, reads_all_of_a: bool) -> None:
        self._plan, self._session = plan, session
        self._reads_all_of_a = reads_all_of_a
        self._proposer = plan.proposer.open(ProposerContext(session, 0, [], lambda _: None))
        self._guards = Guards.of(plan.metadata)
        self._parents: set[str] = set()
        self._draws = 0

    def evaluate(
        self, batch: list[Row], candidate: dict[str, str], capture_traces: bool = False
    ) -> Any:
        axis = self._plan.axis
        given = _predict(self._plan, self._session, candidate["prompt"], batch)
        answers = [answer.labels[axis.name] for answer in given]
        scores = list(map(float, map(axis.is_right, truth_of(batch, axis), answers)))
        traces = list(zip(batch, answers, strict=True)) if capture_traces else None
        return EvaluationBatch(outputs=answers, scores=scores, trajectories=traces)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> dict[str, list[dict[str, Any]]]:
        return {"prompt": [{"row": row, "answer": given} for row, given in eval_batch.trajectories]}

    def propose_new_texts(
        self,
        candidate: dict[str, str],
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> dict[str, str]:
        """The proposer reads the whole minibatch, and gets the loop's retries."""
        plan, parent = self._plan, candidate["prompt"]
        rows = [entry["row"] for entry in reflective_dataset["prompt"]]
        answers = [entry["answer"] for entry in reflective_dataset["prompt"]]
        feedback = Feedback.of(replace(plan.brief, a_rows=rows), parent, answers)
        if self._reads_all_of_a:
            feedback = replace(feedback, brief=plan.brief)
        reasons = ["an edit of this prompt was already tried"] * (parent in self._parents)
        self._parents.add(parent)
        for _ in range(plan.metadata.proposal_attempts or 1):
            self._draws += 1
            asked = replace(feedback.sampled(len(rows), self._draws), rejections=reasons)
            (outcome,) = self._proposer.propose([asked])
            if not isinstance(outcome, Proposal):
                reasons = [outcome.reason]
            elif violation := self._guards.violation(
                PromptVersion(parent), PromptVersion(outcome.prompt), ()
            ):
                reasons = [violation]
            else:
                return {"prompt": outcome.prompt}
        return {}


class _Silent:
    def log(self, message: str) -> None:
        pass


def run_gepa(trial: SearchTrial, budget: int, *, reads_all_of_a: bool) -> Trace:
    """The minibatch is sized to hold as many failures as a request of the loop's quotes."""
    plan = trial.plan()
    start, a_rows, b_rows = plan.metadata.start_prompt, plan.rows["A"], plan.rows["B"]
    with trial.session() as session:
        adapter: Any = LoopAdapter(plan, session, reads_all_of_a)
        wrong = len(a_rows) - sum(adapter.evaluate(a_rows, {"prompt": start}).scores)
        minibatch = round(plan.brief.failures_shown * len(a_rows) / max(1, wrong))
        # `cache_evaluation` stays off, its default: it hands training scores back as validation's.
        result: Any = optimize(
            seed_candidate={"prompt": start},
            trainset=list(plan.brief.a_rows),  # All of A, where the loop scores only a sample.
            valset=b_rows,
            adapter=adapter,
            reflection_minibatch_size=min(len(a_rows), minibatch),
            max_metric_calls=budget,
            track_best_outputs=False,
            logger=_Silent(),
            seed=trial.seed,
        )
        prompts = [candidate["prompt"] for candidate in result.candidates]
        # GEPA's count for a candidate leaves out that candidate's own pass over B.
        points = [
            Point(
                found_at + len(b_rows),
                score(plan, session, plan.predictor(prompt), "B"),
                score(plan, session, plan.predictor(prompt), "C"),
                len(prompt),
            )
            for found_at, prompt in zip(result.discovery_eval_counts, prompts, strict=True)
        ]
    return Trace(points, result.total_metric_calls)


def reflect_with_gepa(
    trial: SearchTrial, budget: int, reflect: Callable[[str], str]
) -> tuple[list[Candidate], int]:
    """Runs GEPA as its classification example does. Returns its prompts, and what it spent."""
    plan = trial.plan()
    b_rows = plan.rows["B"]
    with trial.session() as session:
        adapter: Any = ReflectionAdapter(plan, session)
        language_model: Any = reflect
        result: Any = optimize(
            seed_candidate={"prompt": plan.metadata.start_prompt},
            trainset=plan.rows["A"],
            valset=b_rows,
            adapter=adapter,
            reflection_lm=language_model,
            reflection_minibatch_size=min(MINIBATCH, len(plan.rows["A"])),
            max_metric_calls=budget,
            track_best_outputs=False,
            logger=_Silent(),
            seed=trial.seed,
        )
    found = result.discovery_eval_counts, result.val_aggregate_scores, result.candidates
    return [
        Candidate(at + len(b_rows), own, each["prompt"])
        for at, own, each in zip(*found, strict=True)
    ], result.total_metric_calls
