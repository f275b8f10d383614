"""From what `loop versus` is given to its two variants, and rows that neither was tuned on."""

from typing import Any
from loop.decide.exposure.held_out import exposure_of_iteration, untuned
from loop.decide.exposure.index import recall
from loop.decide.exposure.seen_rows import Exposure
from loop.task.default_model import default_model
import re
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

from loop.errors import LoopError
from loop.inference.logged import of_iteration, run_model
from loop.inference.predictor import Predictor
from loop.inference.template import RequestTemplate
from loop.models.model import Model
from loop.models.resolution import ModelSpec, resolve_model
from loop.optimize.settings import SearchSettings
from loop.present.numbers import count
from loop.runlog.assemble import now
from loop.runlog.comparisons import VARIANT_IDS, ComparisonMetadata, VariantId
from loop.runlog.derived import split_hash
from loop.runlog.reader import RunLog, log_kind, read_log
from loop.runlog.records import Row
from loop.runlog.setup import ClassifierSetup, ObjectiveSettings
from loop.tables import read_table
from loop.tables.text_files import read_prompt
from loop.task.classifier_setup import read_setup
from loop.task.load import split_task
from loop.task.rows import labelled_rows
from loop.task.spec import TaskSpec, find_task, read_spec
from loop.task.splits import shuffled
from loop.task.start_prompt import read_start_prompt
from loop.words import text_key

_WITH_ITERATION = re.compile(r"(.+):([0-9]{1,9})", re.DOTALL)


@dataclass(frozen=True)
class VersusRequest:
    """As the user gave it."""

    task: Path
    prompts: dict[VariantId, str | None]
    models: dict[VariantId, ModelSpec | None]
    test: Path | None = None
    margin: float | None = None
    seed: int | None = None


@dataclass(frozen=True)
class _Prompt:
    source: str
    text: str
    exposure: Exposure
    log: RunLog | None = None
    iteration: int = 0


def plan_comparison(given: VersusRequest) -> tuple[ComparisonMetadata, dict[VariantId, Predictor]]:
    folder = find_task(given.task)
    spec, notices = read_spec(folder), list[str]()
    a = _prompt(given.prompts["a"], folder, notices) or _task_prompt(folder, spec, notices)
    b = _prompt(given.prompts["b"], folder, notices) or a
    rows = _test_rows(given, folder, spec, [a, b], notices)
    for prompt in (a, b):
        rows = untuned(rows, prompt.exposure, prompt.source, _remedy(given, prompt), notices)
    model_a = _model(given.models["a"], a.log or b.log, "a") or _default_model(rows)
    model_b = _model(given.models["b"], b.log if b is not a else None, "b") or model_a
    predictors = {
        variant: _predictor(prompt, model, folder, spec, notices)
        for variant, prompt, model in zip(VARIANT_IDS, (a, b), (model_a, model_b), strict=True)
    }
    if a.text == b.text and model_a == model_b:
        notices.append("the two variants are the same prompt on the same model")
    exposure = a.exposure | b.exposure
    metadata = ComparisonMetadata(
        **dict(predictors["a"].template.setup),
        run_id=uuid.uuid4().hex,
        timestamp=now(),
        task=spec.name,
        public=spec.data.public and exposure.is_public and not given.test,
        tuned_on=exposure.record,
        columns=spec.source_columns,
        objective=ObjectiveSettings(**dict(spec.objective)),
        credit=None if given.test else spec.data.credit,
        test_note=None if given.test else spec.data.test_note,
        notices=list(dict.fromkeys(notices)),
        a=predictors["a"].record,
        b=predictors["b"].record,
        margin=given.margin,
        rows_hash=split_hash(rows),
        rows=rows,
    )
    return metadata, predictors


def _task_prompt(folder: Path, spec: TaskSpec, notices: list[str]) -> _Prompt:
    text = read_start_prompt(folder, spec, notices)
    return _Prompt(Path(spec.prompt).name, text, recall(text, [folder, folder.parent]))


def _prompt(name: str | None, folder: Path, notices: list[str]) -> _Prompt | None:
    if name is None:
        return None
    path, iteration = Path(name), None
    if not path.exists() and (numbered := _WITH_ITERATION.fullmatch(name)):
        path, iteration = Path(numbered[1]), int(numbered[2])
    if iteration is None and log_kind(path) is None:
        text = read_prompt(path, notices)
        return _Prompt(path.name, text, recall(text, [path.parent, folder, folder.parent]))
    log = read_log(path)
    if not log.iterations:
        raise LoopError(f"{path} has no scored prompt yet")
    if iteration is None:
        iteration = log.best
    if iteration >= len(log.iterations):
        raise LoopError(
            f"{path} has no iteration {iteration}; its last is {len(log.iterations) - 1}"
        )
    text, exposure = log.iterations[iteration].prompt, exposure_of_iteration(log, iteration)
    return _Prompt(f"{path.name}:{iteration}", text, exposure, log, iteration)


def _model(given: ModelSpec | None, log: RunLog | None, variant: VariantId) -> Model | None:
    if given:
        return resolve_model(given)
    try:
        return run_model(log) if log else None
    except LoopError as error:
        cause = str(error).partition(": name it again")[0]
        raise LoopError(f"{cause}; name the model with --model-{variant} (model_{variant}=)") from None


def _default_model(rows: list[Row]) -> Model:
    texts = (text for row in rows for text in row.fields.values() or [row.text])
    return resolve_model(default_model(texts))


def _predictor(
    prompt: _Prompt, model: Model, folder: Path, spec: TaskSpec, notices: list[str]
) -> Predictor:
    """Both variants are asked as the task says, so only their prompts and models differ."""
    setup = read_setup(folder, spec, prompt.text)
    if prompt.log is None:
        return Predictor(model, RequestTemplate(setup), prompt.text, prompt.source)
    logged = prompt.log.metadata
    if logged.primary_axis and _requests(logged.without_rows()) != _requests(setup):
        notices.append(
            f"{prompt.log.path.name} had other labels, template or reply settings than the task; "
            "the task's are used"
        )
    return replace(
        of_iteration(prompt.log, prompt.iteration, model), template=RequestTemplate(setup)
    )


def _requests(setup: ClassifierSetup) -> dict[str, Any]:
    """A scale's values change its score and no request, and older logs have none."""
    return setup.model_dump(exclude={"axes": {"__all__": {"values"}}})


def _test_rows(
    given: VersusRequest, folder: Path, spec: TaskSpec, prompts: list[_Prompt], notices: list[str]
) -> list[Row]:
    if given.test is None:
        logged = (prompt.log.metadata.seed for prompt in prompts if prompt.log)
        seeds = (given.seed, *logged, SearchSettings().seed)
        return split_task(folder, spec, next(x for x in seeds if x is not None)).rows["C"]
    return rows_of_test_file(given.test, spec, read_setup(folder, spec, prompts[0].text), notices)


def rows_of_test_file(
    path: Path, spec: TaskSpec, setup: ClassifierSetup, notices: list[str]
) -> list[Row]:
    table = read_table(path, spec.texts)
    notices += table.notices
    if spec.id_column and table.find(spec.id_column) is None:
        spec = spec.model_copy(update={"id_column": None})
    return shuffled(labelled_rows(table, spec, setup, notices, is_test=True), "")


def _remedy(given: VersusRequest, prompt: _Prompt) -> str:
    remedy = "--test FILE gives new rows"
    if given.test or prompt.exposure.seed is None:
        return remedy
    return f"{remedy}, and --seed {prompt.exposure.seed} splits the task as its run did"
