"""A suite as a classifier's task: how replies become labels, and what a model that only gives
labels, a local one or the user's function, is shown."""

from dataclasses import dataclass

from loop.errors import LoopError
from loop.guard.evals.builtin.prompts import conversation, tuned_request
from loop.guard.evals.evidence.labels import LabelMetric, contract_axes
from loop.guard.evals.inputs.request import RunRequest
from loop.guard.evals.inputs.scorer_choice import declared_classifier
from loop.guard.evals.inputs.specs import Case, Prompt
from loop.inference.template import RequestTemplate
from loop.metrics.counts import Value
from loop.models.messages import Finish
from loop.placeholders import as_text, fill, placeholders
from loop.runlog.items import Item
from loop.runlog.setup import AxisSettings, ClassifierSetup, ReplySettings
from loop.task.classifier_setup import row_text

Labels = dict[str, Value | None]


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
    """One for each case."""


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
    """The template without the lines that hold a case's text."""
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
