"""This module plans an eval on the builtin adapter, and checks all that it can before a call.

An exported classifier runs just as the loop ran it. For any other prompt, the plan says how replies
become labels, and what a model that only gives labels is shown.
"""

from dataclasses import dataclass, replace
from typing import TypeGuard

from loop.errors import LoopError
from loop.evals.assertions import JudgeQuestion, Sample
from loop.evals.builtin import prompts
from loop.evals.builtin.prompts import Sampling, conversation, tuned_request
from loop.evals.builtin.scorers import TrialScorer, scores_assertions, trial_scorers
from loop.evals.evidence.labels import LabelMetric, contract_axes, label_metrics
from loop.evals.inputs.request import RunRequest
from loop.evals.inputs.specs import Case, Prompt, declared_classifier
from loop.inference.classifier import Predictor
from loop.inference.template import RequestTemplate
from loop.metrics.counts import Value
from loop.models import function
from loop.models.client import require_price
from loop.models.messages import Finish
from loop.models.model import LanguageModel, Model
from loop.models.resolution import model_as_named
from loop.placeholders import as_text, fill, placeholders
from loop.runlog.classifier import ClassifierSpec
from loop.runlog.records import Item
from loop.runlog.setup import AxisSettings, ClassifierSetup, Price, ReplySettings
from loop.ship.python_module import predictor_of
from loop.task.classifier_setup import row_text
from loop.text import listing

Labels = dict[str, Value | None]

# An exported prompt's metadata holds its classifier, and the columns behind its variables.
PREDICTOR_KEY, COLUMNS_KEY = "predictor", "columns"


class LabelReader:
    """Reads a reply as the loop does, on each axis that a metric scores."""

    def __init__(self, request: RunRequest, metrics: dict[str, LabelMetric]) -> None:
        declared = _declared_setup(request)
        self._formats = [RequestTemplate(declared)] if declared else []
        for axis in {metric.axis.name: metric.axis for metric in metrics.values()}.values():
            if not declared or axis.name not in declared.axes:
                settings = {"role": "primary", "labels": axis.labels, "kind": axis.kind}
                alone = ClassifierSetup(axes={axis.name: AxisSettings.model_validate(settings)})
                self._formats.append(RequestTemplate(alone))

    def read(self, reply: str, finish: Finish, case: Case) -> Labels:
        answers = (
            template.read(reply, finish, _text_of(case)).labels for template in self._formats
        )
        return {axis: value for answer in answers for axis, value in answer.items()}


@dataclass(frozen=True)
class LabellingTask:
    template: RequestTemplate
    instructions: str
    items: list[Item]
    """There is one for each case."""


def labelling_task(request: RunRequest) -> LabellingTask:
    if request.prompt.tool_contract:
        raise LoopError("only a language model can call tools, and the prompt has a tool_contract")
    setup = _declared_setup(request) or ClassifierSetup(axes=_contract_axes(request))
    if (tuned := tuned_request(request.prompt)) is None:
        texts = map(_text_of, request.cases)
        return LabellingTask(
            RequestTemplate(setup), _instructions(request.prompt), [*map(Item, texts)]
        )
    system, turns = conversation(request.prompt)
    # The loop's placeholders name columns, where an exported prompt's name variables.
    columns = {name: tuned.columns.get(name, name) for name in request.prompt.variables}
    message = fill(turns[-1].text, {name: f"{{{{{to}}}}}" for name, to in columns.items()})
    setup = setup.model_copy(update={"template": message, "prompt_is_message": not system})
    items = [_item(case, columns) for case in request.cases]
    return LabellingTask(RequestTemplate(setup), system or message, items)


def _text_of(case: Case) -> str:
    return "\n".join(map(as_text, case.inputs.values()))


def _item(case: Case, columns: dict[str, str]) -> Item:
    fields = {column: as_text(case.inputs[name]) for name, column in columns.items()}
    return Item(row_text(fields), tuple(fields.items()))


def _declared_setup(request: RunRequest) -> ClassifierSetup | None:
    if (declared := declared_classifier(request.evaluators)) is None:
        return None
    return ClassifierSetup(
        axes={**declared.axes}, reply=ReplySettings(format=declared.reply_format)
    )


def _instructions(prompt: Prompt) -> str:
    """Returns the template without the lines that hold a case's text."""
    system, turns = conversation(prompt)
    texts = filter(None, [system, *(turn.text for turn in turns)])
    lines = [line for text in texts for line in text.split("\n")]
    return "\n".join(line for line in lines if not placeholders(line) & prompt.variables.keys())


def _contract_axes(request: RunRequest) -> dict[str, AxisSettings]:
    contract = request.prompt.output_contract
    if contract is None:
        # A quick eval has no contract. A schema that every case asserts gives no answer away.
        first, *others = (
            [check.value for check in case.assertions if check.type == "is-valid-json-schema"]
            for case in request.cases
        )
        shared = (schema for schema in first if all(schema in other for other in others))
        contract = next(shared, None)
    if not (axes := contract_axes(contract)):
        raise LoopError(
            "this model can only choose among labels. Give the prompt an output_contract with "
            "an enum property (in a quick eval, assert one such schema in every case), or use a "
            "language model"
        )
    return axes


def has_predictor(prompt: Prompt) -> bool:
    return PREDICTOR_KEY in prompt.metadata


def exported_predictor(prompt: Prompt, sampling: Sampling, model: Model) -> Predictor:
    """Rebuilds an exported classifier with the user's edits. One that would not be sent is an
    error.
    """
    where = f"{prompt.id}: metadata.{PREDICTOR_KEY}"
    if not isinstance(stored := prompt.metadata[PREDICTOR_KEY], dict):
        raise LoopError(f"{where} must be a mapping of keys to values")
    system, turns = conversation(prompt)
    columns = _columns(prompt)
    message = fill(turns[-1].text, {name: f"{{{{{to}}}}}" for name, to in columns.items()})
    settings = stored | {"prompt": system or message}
    exported = predictor_of(settings, model).template
    sent_system, sent_message = exported.messages(settings["prompt"], exported.placeholder_item)
    reply = sampling.model_dump(exclude={"judge"}, exclude_unset=True)
    contract = prompt.output_contract
    if contract and contract != exported.request(settings["prompt"], Item("")).schema:
        reply["own_schema"] = contract
    is_reworded = bool(system) and message != sent_message
    if "request" in stored and reply:
        raise LoopError(f"{where}.request is sent as it is, so set {', '.join(reply)} there")
    is_one_message = len(turns) == 1 and bool(sent_system) == bool(system)
    if not is_one_message or prompt.tool_contract or ("request" in stored and is_reworded):
        raise LoopError(
            f"only the instructions of {prompt.id} are taken from its template; change the rest "
            f"of its request under metadata.{PREDICTOR_KEY}"
        )
    if not placeholders(message) & set(columns.values()) and "request" not in stored:
        raise LoopError(f"the message of {prompt.id} holds no variable, so no case would be sent")
    if is_reworded:
        settings |= {"template": message, "text_columns": list(columns.values())}
    predictor = predictor_of(settings | {"reply": stored.get("reply", {}) | reply}, model)
    if missing := [x for x in predictor.template.setup.text_columns if x not in columns.values()]:
        raise LoopError(f"{where} needs the variable {missing[0]}")
    # A prompt that the model answers badly must get its verdict, and no early stop.
    return replace(predictor, is_candidate=True)


def exported_change(prompt: Prompt, predictor: Predictor) -> str | None:
    """Says what an exported classifier has lost by being put on another model."""
    stored = ClassifierSpec.model_validate(prompt.metadata[PREDICTOR_KEY] | {"prompt": ""})
    lost = stored.parts.keys() - predictor.spec.parts.keys()
    return f"drops its {listing(sorted(lost))}" if lost else None


def exported_item(prompt: Prompt, predictor: Predictor, case: Case) -> Item:
    item = _item(case, _columns(prompt))
    return item if predictor.template.setup.text_columns else Item(item.text)


def _columns(prompt: Prompt) -> dict[str, str]:
    """Returns the task's column for each variable, since not every column's name can be one."""
    renamed = prompt.metadata.get(COLUMNS_KEY, {})
    if not isinstance(renamed, dict):
        raise LoopError(f"{prompt.id}: metadata.{COLUMNS_KEY} must map variables to columns")
    return {name: str(renamed.get(name, name)) for name in prompt.variables}


@dataclass(frozen=True)
class EvalPlan:
    request: RunRequest
    sampling: prompts.Sampling
    scorers: dict[str, TrialScorer]
    label_metrics: dict[str, LabelMetric]
    reader: LabelReader
    judge: LanguageModel | None = None
    """There is one only if some case needs it."""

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
        """Scores a rejected request. It earns nothing, or it would pass every `not-contains`."""
        measured = {
            metric: scorer
            for metric, scorer in self.scorers.items()
            if self.request.required_metrics[metric].direction == "lower_is_better"
        }
        return dict.fromkeys(self.scorers, 0.0) | replace(self, scorers=measured).score(
            case, sample
        )

    def questions(self, case: Case, sample: Sample) -> list[JudgeQuestion]:
        """Returns what scoring this sample will ask a judge, so that all can be asked at once."""
        asked: list[JudgeQuestion] = []

        def note(question: JudgeQuestion) -> float:
            asked.append(question)
            return 0

        self.score(case, Sample(sample.output, sample.latency, sample.cost, note))
        return asked

    def needs(self, measurement: str) -> bool:
        """Says whether any case cannot be scored without its `latency` or its `cost`."""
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
    """Says whether a model writes text. Any other, `systemone:` too, only chooses among labels."""
    return isinstance(model, LanguageModel) and (model.runs_here or not model.scores_labels)


def can_run(model: str) -> bool:
    try:
        _resolve_quietly(model)
    except LoopError:
        return False
    return True


def _resolve_quietly(name: str) -> Model | None:
    """Resolves a model, but not the user's function, which only the adapter's process imports."""
    if not name.startswith(function.PREFIX):
        return model_as_named(name)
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
