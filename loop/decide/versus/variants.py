"""From what `loop versus` is given to its two variants, and rows that neither was tuned on."""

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
from loop.optimize.plan import source_columns
from loop.optimize.settings import SearchSettings
from loop.present.numbers import count
from loop.runlog.assemble import now
from loop.runlog.comparisons import VARIANT_IDS, ComparisonMetadata, VariantId
from loop.runlog.derived import split_hash
from loop.runlog.reader import RunLog, log_kind, read_log
from loop.runlog.records import Row
from loop.runlog.setup import ObjectiveSettings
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
    log: RunLog | None = None
    iteration: int = 0


def plan_comparison(given: VersusRequest) -> tuple[ComparisonMetadata, dict[VariantId, Predictor]]:
    folder = find_task(given.task)
    spec, notices = read_spec(folder), list[str]()
    a = _prompt(given.prompts["a"], notices) or _Prompt(
        Path(spec.prompt).name, read_start_prompt(folder, spec, notices)
    )
    b = _prompt(given.prompts["b"], notices) or a
    model_a = _model(given.models["a"], a.log or b.log, "a") or resolve_model("local")
    model_b = _model(given.models["b"], b.log if b is not a else None, "b") or model_a
    predictors = {
        side: _predictor(prompt, model, folder, spec, notices)
        for side, prompt, model in zip(VARIANT_IDS, (a, b), (model_a, model_b), strict=True)
    }
    if a.text == b.text and model_a == model_b:
        notices.append("A and B are the same prompt on the same model")
    logs = [prompt.log for prompt in (a, b) if prompt.log]
    seeds = (given.seed, *(log.metadata.seed for log in logs), SearchSettings().seed)
    seed = next(seed for seed in seeds if seed is not None)
    rows = _test_rows(given.test, folder, spec, predictors["a"], seed, notices)
    for prompt in (a, b):
        rows = _untuned(rows, prompt, notices)
    metadata = ComparisonMetadata(
        **dict(predictors["a"].template.setup),
        run_id=uuid.uuid4().hex,
        timestamp=now(),
        task=spec.name,
        public=spec.data.public and not given.test,
        columns=source_columns(spec),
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


def _prompt(name: str | None, notices: list[str]) -> _Prompt | None:
    if name is None:
        return None
    path, iteration = Path(name), None
    if not path.exists() and (numbered := _WITH_ITERATION.fullmatch(name)):
        path, iteration = Path(numbered[1]), int(numbered[2])
    if iteration is None and log_kind(path) is None:
        return _Prompt(path.name, read_prompt(path, notices))
    log = read_log(path)
    if not log.iterations:
        raise LoopError(f"{path} has no scored prompt yet")
    if iteration is None:
        iteration = log.best
    if iteration >= len(log.iterations):
        raise LoopError(
            f"{path} has no iteration {iteration}; its last is {len(log.iterations) - 1}"
        )
    return _Prompt(f"{path.name}:{iteration}", log.iterations[iteration].prompt, log, iteration)


def _model(given: ModelSpec | None, log: RunLog | None, side: VariantId) -> Model | None:
    if given:
        return resolve_model(given)
    try:
        return run_model(log) if log else None
    except LoopError as error:
        cause = str(error).partition(": name it again")[0]
        raise LoopError(f"{cause}; name the model with --model-{side} (model_{side}=)") from None


def _predictor(
    prompt: _Prompt, model: Model, folder: Path, spec: TaskSpec, notices: list[str]
) -> Predictor:
    """Both sides are asked as the task says, so only their prompts and models differ."""
    setup = read_setup(folder, spec, prompt.text)
    if prompt.log is None:
        return Predictor(model, RequestTemplate(setup), prompt.text, prompt.source)
    logged = prompt.log.metadata
    if logged.primary_axis and logged.without_rows() != setup:
        notices.append(
            f"{prompt.log.path.name} had other labels, template or reply settings than the task; "
            "the task's are used"
        )
    return replace(
        of_iteration(prompt.log, prompt.iteration, model), template=RequestTemplate(setup)
    )


def _test_rows(
    test: Path | None,
    folder: Path,
    spec: TaskSpec,
    predictor: Predictor,
    seed: int,
    notices: list[str],
) -> list[Row]:
    if test is None:
        return split_task(folder, spec, seed).rows["C"]
    table = read_table(test, spec.texts)
    notices += table.notices
    return shuffled(labelled_rows(table, spec, predictor.template.setup, notices, is_test=True), "")


def _untuned(rows: list[Row], prompt: _Prompt, notices: list[str]) -> list[Row]:
    """Rows that an edit was fitted to, or chosen on, would flatter it."""
    if prompt.log is None or prompt.iteration == 0:
        return rows
    by_split = prompt.log.metadata.rows or {}
    tuned = [*by_split.get("A", ()), *by_split.get("B", ())]
    texts, groups = {text_key(row.text) for row in tuned}, {row.group for row in tuned} - {None}
    kept = [row for row in rows if text_key(row.text) not in texts and row.group not in groups]
    if not kept:
        raise LoopError(f"{prompt.source} was tuned on every one of these rows; give --test FILE")
    if left_out := len(rows) - len(kept):
        notices.append(f"left out {count(left_out, 'row')} that {prompt.source} was tuned on")
    return kept
