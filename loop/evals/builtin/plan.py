"""Everything that can be checked before a call is paid for."""

from dataclasses import dataclass, replace

from loop.errors import LoopError
from loop.evals.builtin import prompts
from loop.evals.builtin.scorers import TrialScorer, make_scorer, scores_assertions
from loop.evals.builtin.tools import tools_of
from loop.evals.checks.assertions import Question, Sample
from loop.evals.inputs.request import RunRequest
from loop.evals.inputs.specs import Case
from loop.models.client import require_price
from loop.models.prices import price_of
from loop.models.registry import full_name, is_local


@dataclass(frozen=True)
class EvalPlan:
    request: RunRequest
    sampling: prompts.Sampling
    scorers: dict[str, TrialScorer]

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

    def questions(self, case: Case, sample: Sample) -> list[Question]:
        """What scoring this sample will ask a judge, so that all can be asked at once."""
        asked: list[Question] = []

        def note(question: Question) -> float:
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
    scorers = {
        metric: make_scorer(request, evaluator, metric)
        for evaluator in request.evaluators
        for metric in evaluator.metrics
    }
    plan = EvalPlan(request, prompts.read_sampling(request.suite.sampling_config), scorers)
    prompts.conversation(request.prompt)
    has_tools = bool(tools_of(request.prompt))
    paid = [full_name(model) for model in request.model_matrix if not is_local(model)]
    if len(paid) < len(request.model_matrix):
        if has_tools:
            raise LoopError("a local model cannot call tools, and the prompt has a tool_contract")
        prompts.local_labels(request)
    judged = [case for case in request.cases if plan.questions(case, Sample("", 0, 0))]
    judge = plan.sampling.judge
    if judged and (judge is None or is_local(judge)):
        raise LoopError(
            f"judge_required: case {judged[0].case_id} needs a language model as its judge; "
            "name one with --judge"
        )
    judges = [full_name(judge)] if judged and judge else []
    if request.suite.budgets.cost_budget is not None:
        for model in paid + judges:
            require_price(model, price_of(model))
    unpriced = [model for model in paid if price_of(model) is None]
    if unpriced and plan.needs("cost"):
        raise LoopError(
            f"missing_or_invalid_measurement: cost is scored, and the price of {unpriced[0]} is "
            "unknown. Give it in a file named by LOOP_PRICES"
        )
    return plan
