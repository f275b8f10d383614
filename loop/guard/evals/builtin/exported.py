"""An exported classifier that a template of messages cannot express, run just as the loop ran it.

Such a prompt has its own request body, examples, two orders or a calibration in its metadata.
"""

from dataclasses import dataclass, replace

from loop.errors import LoopError
from loop.guard.evals.builtin.prompts import Sampling, conversation
from loop.guard.evals.inputs.specs import Case, Prompt
from loop.inference.exported import predictor_of
from loop.inference.predictor import Predictor
from loop.models.messages import Request
from loop.models.model import Model
from loop.placeholders import as_text
from loop.runlog.items import Item
from loop.task.classifier_setup import row_text

PREDICTOR_KEY = "predictor"


@dataclass(frozen=True)
class _OfLaterTrial(Predictor):
    sample: int = 0

    def request(self, item: Item) -> Request:
        return replace(super().request(item), sample=self.sample)


def has_predictor(prompt: Prompt) -> bool:
    return PREDICTOR_KEY in prompt.metadata


def exported_predictor(prompt: Prompt, sampling: Sampling, model: Model) -> Predictor:
    """The template's instructions are the prompt. An edit that would not be sent is an error."""
    where = f"{prompt.id}: metadata.{PREDICTOR_KEY}"
    if not isinstance(stored := prompt.metadata[PREDICTOR_KEY], dict):
        raise LoopError(f"{where} must be a mapping of keys to values")
    system, turns = conversation(prompt)
    settings = stored | {"prompt": system or turns[-1].text}
    if chosen := sampling.model_dump(exclude={"judge"}, exclude_unset=True):
        if "request" in stored:
            raise LoopError(f"{where}.request is sent as it is, so set {', '.join(chosen)} there")
        settings["reply"] = stored.get("reply", {}) | chosen
    predictor = predictor_of(settings, model)
    template = predictor.template
    sent_system, message = template.messages(predictor.prompt, template.placeholder_item)
    is_as_exported = len(turns) == 1 and bool(sent_system) == bool(system)
    if not is_as_exported or (system and turns[0].text != message) or prompt.tool_contract:
        raise LoopError(
            f"only the instructions of {prompt.id} are taken from its template; change the rest "
            f"of its request under metadata.{PREDICTOR_KEY}"
        )
    if missing := [name for name in template.setup.text_columns if name not in prompt.variables]:
        raise LoopError(f"{where} needs the variable {missing[0]}")
    # A prompt that the model answers badly must get its verdict, and no early stop.
    return replace(predictor, is_candidate=True)


def for_trial(predictor: Predictor, trial: int) -> Predictor:
    """Each trial is called and cached apart. The first has the run's own replies."""
    return _OfLaterTrial(**vars(predictor), sample=trial - 1) if trial > 1 else predictor


def exported_item(predictor: Predictor, case: Case) -> Item:
    columns = predictor.template.setup.text_columns
    fields = {name: as_text(case.inputs[name]) for name in columns or case.inputs}
    return Item(row_text(fields), tuple(fields.items()) if columns else ())
