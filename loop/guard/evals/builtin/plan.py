"""Everything that can be checked before a call is paid for."""

from dataclasses import dataclass, replace
from typing import TypeGuard

from loop.errors import LoopError
from loop.guard.evals.builtin import prompts
from loop.guard.evals.builtin.classifying import LabelReader, labelling_task
from loop.guard.evals.builtin.exported import exported_predictor, has_predictor
from loop.guard.evals.builtin.scorers import TrialScorer, scores_assertions, trial_scorers
from loop.guard.evals.checks.assertions import JudgeQuestion, Sample
from loop.guard.evals.evidence.labels import LabelMetric, label_metrics
from loop.guard.evals.inputs.request import RunRequest
from loop.guard.evals.inputs.specs import Case
from loop.models import function
from loop.models.client import require_price
from loop.models.language import LanguageModel
from loop.models.model import Model
from loop.models.resolution import resolve_model
from loop.runlog.usage import Price


@dataclass(frozen=True)
class EvalPlan:
    request: RunRequest
    sampling: prompts.Sampling
    scorers: dict[str, TrialScorer]
    label_metrics: dict[str, LabelMetric]
    reader: LabelReader
    judge: LanguageModel | None = None
    """Only if some case needs one."""

    @property
    def ignores_assertions(self) -> bool:
        asserted = any(case.assertions for case in self.request.cases)
        return asserted and not scores_assertions(self.request)

    def score(self, case: Case, sample: Sample) -> dict[str, float]:
        try:
            return {metric: scorer(case, sample) for metric, scorer in self.scorers.items()}
        except LoopError as error:
            raise LoopError(f"case {case.case_id} cannot be scored: {error}") from None

    def score_without_reply(self, case: Case, sample: Sample) -> dict[str, float]:
        """Nothing is earned, or a rejected request would pass every `not-contains`."""
        measured = {
            metric: scorer
            for metric, scorer in self.scorers.items()
            if self.request.required_metrics[metric].direction == "lower_is_better"
        }
        return dict.fromkeys(self.scorers, 0.0) | replace(self, scorers=measured).score(
            case, sample
        )

    def questions(self, case: Case, sample: Sample) -> list[JudgeQuestion]:
        """What scoring this sample will ask a judge, so that all can be asked at once."""
        asked: list[JudgeQuestion] = []

        def note(question: JudgeQuestion) -> float:
            asked.append(question)
            return 0

        self.score(case, Sample(sample.output, sample.latency, sample.cost, note))
        return asked

    def needs(self, measurement: str) -> bool:
        """Whether any case cannot be scored without its `latency` or its `cost`."""
        sample = Sample("", **{"latency": 0, "cost": 0, measurement: None}, judge=lambda _: 0)
        try:
            for case in self.request.cases:
                self.score(case, sample)
        except LoopError:
            return True
        return False


def make_plan(request: RunRequest) -> EvalPlan:
    scorers, labelled = trial_scorers(request), label_metrics(request)
    sampling = prompts.read_sampling(request.suite.sampling_config)
    plan = EvalPlan(request, sampling, scorers, labelled, LabelReader(request, labelled))
    prompts.language_request(request.prompt, request.cases[0], sampling, trial=1)
    models = {name: _resolve_quietly(name) for name in request.model_matrix}
    if has_predictor(request.prompt):
        for model in filter(None, models.values()):
            exported_predictor(request.prompt, sampling, model)
    elif not all(map(writes_text, models.values())):
        labelling_task(request)
    plan = replace(plan, judge=_judge(plan))
    _check_prices(plan, {name: model.price if model else None for name, model in models.items()})
    return plan


def writes_text(model: Model | None) -> TypeGuard[LanguageModel]:
    """Any other model, a `systemone:` one included, can only choose among labels."""
    return isinstance(model, LanguageModel) and (model.runs_here or not model.scores_labels)


def can_run(model: str) -> bool:
    try:
        _resolve_quietly(model)
    except LoopError:
        return False
    return True


def _resolve_quietly(name: str) -> Model | None:
    """`None` for the user's function, whose module only the adapter's own process imports."""
    if not name.startswith(function.PREFIX):
        return resolve_model(name)
    if ":" not in name.removeprefix(function.PREFIX):
        raise LoopError(f"{name} names no module; write {function.PREFIX}MODULE:FUNCTION")
    return None


def _judge(plan: EvalPlan) -> LanguageModel | None:
    judged = (case for case in plan.request.cases if plan.questions(case, Sample("", 0, 0)))
    if (first := next(judged, None)) is None:
        return None
    judge = _resolve_quietly(plan.sampling.judge) if plan.sampling.judge else None
    if not writes_text(judge):
        raise LoopError(
            f"judge_required: case {first.case_id} needs a language model as its judge; "
            "name one with --judge"
        )
    return judge


def _check_prices(plan: EvalPlan, prices: dict[str, Price | None]) -> None:
    if plan.request.suite.budgets.cost_budget is not None:
        judge = {plan.judge.name: plan.judge.price} if plan.judge else {}
        for name, price in (prices | judge).items():
            require_price(name, price)
    unpriced = [name for name, price in prices.items() if price is None]
    if unpriced and plan.needs("cost"):
        raise LoopError(
            f"missing_or_invalid_measurement: cost is scored, and the price of {unpriced[0]} is "
            "unknown. Give it in a file named by LOOP_PRICES"
        )
