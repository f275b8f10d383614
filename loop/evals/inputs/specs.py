"""Defines the schemas of the files that a user writes, from prompts and suites to packages."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    field_validator,
    model_validator,
)

from loop.errors import LoopError, explain
from loop.runlog.setup import AxisSettings, Role

# Sums and squares of numbers below this cannot overflow.
MAX_MAGNITUDE = 1e100
Name = Annotated[str, Field(min_length=1)]
Direction = Literal["higher_is_better", "lower_is_better"]

_ALIASES = {"exact_match_score": "exact_match", "latency_ms": "latency"}
_BY_EVALUATOR_TYPE = {"schema": "schema", "judge": "rubric"}


def _summable(number: float) -> float:
    if abs(number) > MAX_MAGNITUDE:
        raise ValueError(f"over the limit of {MAX_MAGNITUDE:g}")
    return number


def _distinct(names: list[str]) -> list[str]:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{name!r} appears more than once")
    return names


Number = Annotated[float, AfterValidator(_summable)]
Names = Annotated[list[Name], Field(min_length=1), AfterValidator(_distinct)]


class Open(BaseModel):
    """A strict schema that keeps the keys that it does not know."""

    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False, extra="allow")


class Closed(Open):
    """A strict schema that refuses the keys that it does not know."""

    model_config = ConfigDict(extra="forbid")


class Assertion(Closed):
    type: Name
    value: Any = None
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None


class Case(Closed):
    case_id: Name
    inputs: dict[str, Any]
    expected_outputs: dict[str, Any] = {}
    assertions: list[Assertion] = Field(default=[], alias="assert")
    metadata: dict[str, Any] = {}

    @property
    def content(self) -> tuple[object, ...]:
        """Returns all that bears on the case's score."""
        return self.inputs, self.expected_outputs, self.assertions


class QuickThresholds(Closed):
    pass_rate: Annotated[float, Field(ge=0, le=1)] | None = None


class QuickEval(Closed):
    id: Name
    prompt: Name
    cases: Annotated[list[Case], Field(min_length=1)]
    thresholds: QuickThresholds = QuickThresholds()


class Prompt(Open):
    id: Name
    variables: dict[str, Any]
    template: Any
    output_contract: dict[str, Any] | None = None
    tool_contract: Any = None
    metadata: dict[str, Any] = {}

    @field_validator("template")
    @classmethod
    def _is_template(cls, template: Any) -> Any:
        if not isinstance(template, str | dict | list):
            raise ValueError("must be text, a mapping or a list")
        return template


class MetricDefinition(Open):
    version: Name
    unit: Name
    direction: Direction


class Evaluator(Open):
    id: Name
    type: Literal["deterministic", "schema", "judge", "human"]
    metrics: Names
    metric_definitions: dict[str, MetricDefinition]
    config: dict[str, Any] = {}

    @field_validator("metric_definitions")
    @classmethod
    def _covers_metrics(cls, definitions: dict[str, Any], info: Any) -> dict[str, Any]:
        metrics = info.data.get("metrics", definitions)
        if set(metrics) != set(definitions):
            raise ValueError(f"must define exactly the listed metrics: {', '.join(metrics)}")
        return definitions


class SuiteBudgets(Closed):
    cost_budget: Annotated[float, Field(ge=0)] | None = None
    time: Annotated[float, Field(gt=0)] | None = None


class Timeouts(Closed):
    run: Annotated[float, Field(gt=0)] = 300


class Suite(Closed):
    id: Name
    name: str
    prompt: Name
    datasets: Names
    evaluators: Names
    model_matrix: Names
    description: str | None = None
    tier: str | None = None
    tags: list[str] = []
    trials: Annotated[int, Field(ge=1)] = 1
    thresholds: dict[str, Number] = {}
    sampling_config: dict[str, Any] = {}
    budgets: SuiteBudgets = SuiteBudgets()
    timeouts: Timeouts = Timeouts()
    extensions: dict[str, Any] = {}

    @property
    def seconds_allowed(self) -> float:
        return min(self.timeouts.run, self.budgets.time or self.timeouts.run)


class AdapterSpec(Open):
    id: Name
    type: Literal["harness_adapter"]
    version: Name
    execution_mode: Literal["measured"]
    capabilities: list[str]
    entrypoint: str

    @field_validator("capabilities")
    @classmethod
    def _runs_suites(cls, capabilities: list[str]) -> list[str]:
        if "run_suite" not in capabilities:
            raise ValueError("must include run_suite")
        return capabilities

    @field_validator("entrypoint")
    @classmethod
    def _is_command(cls, entrypoint: str) -> str:
        if not shlex.split(entrypoint) or "\0" in entrypoint:
            raise ValueError("must name a command")
        return entrypoint


class Rule(Closed):
    metric: Name
    direction: Direction
    severity: Literal["blocker", "warning"]
    floor: Number | None = None
    allowed_delta: Annotated[float, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _has_limit(self) -> Self:
        if self.floor is None and self.allowed_delta is None:
            raise ValueError("needs floor, allowed_delta or both")
        return self


class Policy(Closed):
    baseline: str
    rules: Annotated[list[Rule], Field(min_length=1)]
    extensions: dict[str, Any] = {}

    @field_validator("rules")
    @classmethod
    def _one_rule_per_metric(cls, rules: list[Rule]) -> list[Rule]:
        _distinct([rule.metric for rule in rules])
        return rules


class Defaults(Open):
    adapter: Name | None = None
    model: Name | None = None
    judge: Name | None = None
    trials: Annotated[int, Field(ge=1)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None


class Config(Open):
    defaults: Defaults = Defaults()
    thresholds: dict[str, Number] = {}


class ScorerChoice(Closed):
    """An entry of `config.scorers`."""

    scorer: str
    field: str | None = None
    label: str | None = None
    beta: float | None = None


class DeclaredAxis(AxisSettings):
    model_config = ConfigDict(extra="forbid")

    role: Role = "primary"
    labels: Names


class DeclaredClassifier(Closed):
    """The value of `config.classifier`: a task's axes, and the format of a reply."""

    axes: Annotated[dict[str, DeclaredAxis], Field(min_length=1)]
    reply_format: Literal["schema", "json", "text", "tool"] = "json"


def scorer_choice(evaluator: Evaluator, metric: str) -> ScorerChoice:
    """Returns the scorer that an evaluator's config chooses for a metric, or else the default."""
    if evaluator.type == "human":
        raise LoopError("the builtin adapter cannot stand in for a person")
    chosen = evaluator.config.get("scorers")
    if isinstance(chosen, dict) and metric in chosen:
        return ScorerChoice.model_validate(chosen[metric])
    return ScorerChoice(scorer=_BY_EVALUATOR_TYPE.get(evaluator.type, _ALIASES.get(metric, metric)))


def declared_classifier(evaluators: Sequence[Evaluator]) -> DeclaredClassifier | None:
    found = None
    for evaluator in evaluators:
        if "classifier" in evaluator.config:
            with faults_of(evaluator, "config.classifier"):
                declared = DeclaredClassifier.model_validate(evaluator.config["classifier"])
                if found and found != declared:
                    raise LoopError("differs from that of another evaluator")
            found = declared
    return found


@contextmanager
def faults_of(evaluator: Evaluator, part: str) -> Iterator[None]:
    """Names the evaluator and its part in any error that the block raises."""
    try:
        yield
    except (LoopError, ValueError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise LoopError(f"evaluator {evaluator.id}, {part}: {cause}") from None


Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
# A union would report each fault of a prompt twice, once as "not a string".
InlinePrompt = Annotated[
    Prompt, WrapValidator(lambda spec, check: spec if isinstance(spec, str) else check(spec))
]


class ConsumedPrompt(Closed):
    id: Name
    pin: Name | None = None
    override: Name | None = None
    model: Name | None = None
    require_verification: bool | None = None


class ConsumptionDefaults(Closed):
    model: Name | None = None
    provider: Name | None = None
    require_verification: bool = False


class ConsumptionManifest(Closed):
    version: Name
    prompts: dict[str, ConsumedPrompt]
    defaults: ConsumptionDefaults = ConsumptionDefaults()


class PublicInterface(Open):
    prompt_id: Name
    variables_schema: dict[str, Any]
    output_schema: dict[str, Any] | None = None
    tool_contract: Any = None


class PromptPackage(Open):
    id: Name
    specs: list[InlinePrompt]
    """Prompts, inline. The protocol also allows names, which nothing resolves."""
    version: Name | None = None
    metadata: dict[str, Any] = Field(default={})
    public_interface: PublicInterface | None = None

    @model_validator(mode="after")
    def _version_has_interface(self) -> Self:
        if self.version and self.public_interface is None:
            raise ValueError("a package with a version needs a public_interface")
        return self


class ProviderArtifact(Open):
    id: Name
    type: Literal["git_ref", "release_asset", "oci_artifact", "npm_wrapper", "pypi_wrapper"]
    reference: Name
    package_digest: Digest
    metadata: dict[str, Any] = Field(default={})


SHIPPED_SCHEMAS: dict[str, type[Open]] = {
    "prompt": Prompt,
    "quick_eval": QuickEval,
    "manifest": ConsumptionManifest,
    "package": PromptPackage,
    "artifact": ProviderArtifact,
}
