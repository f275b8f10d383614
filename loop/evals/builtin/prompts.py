"""What a prompt spec and a case become: a call to a language model, or a local model's task."""

from typing import Annotated, Any

from pydantic import Field, ValidationError

from loop.errors import LoopError, explain
from loop.evals.inputs.request import RunRequest
from loop.evals.inputs.specs import Case, Name, Open, Prompt
from loop.evals.inputs.template import as_text, placeholders, render
from loop.models.messages import Request


class Sampling(Open):
    max_tokens: Annotated[int, Field(ge=1)] = 1024
    temperature: Annotated[float, Field(ge=0)] | None = None
    judge: Name | None = None


def read_sampling(settings: dict[str, Any]) -> Sampling:
    try:
        sampling = Sampling.model_validate(settings)
    except ValidationError as error:
        raise LoopError(f"sampling_config: {explain(error)}") from None
    # The manifest repeats these settings, so one that was not sent would make it untrue.
    if sampling.model_extra:
        raise LoopError(
            f"sampling_config: the builtin adapter cannot send {', '.join(sampling.model_extra)}"
        )
    return sampling


def system_and_user(prompt: Prompt) -> tuple[str, str]:
    template = prompt.template
    if isinstance(template, dict):
        template = template.get("messages") or [
            {"role": role, "content": content} for role, content in sorted(template.items())
        ]
    match template:
        case str(user) | [{"role": "user", "content": str(user)}]:
            return "", user
        case [{"role": "system", "content": str(system)}, {"role": "user", "content": str(user)}]:
            return system, user
    raise LoopError(
        f"the template of {prompt.id} must be text, or one user message after at most one "
        "system message, to run on the builtin adapter"
    )


def language_request(prompt: Prompt, case: Case, sampling: Sampling, trial: int) -> Request:
    system, user = (render(text, case.inputs) for text in system_and_user(prompt))
    schema = prompt.output_contract if prompt.metadata.get("structured_output") else None
    return Request(system, user, sampling.max_tokens, schema, sampling.temperature, sample=trial)


def local_instructions(prompt: Prompt) -> str:
    """The template without the lines that hold a case's text."""
    system, user = system_and_user(prompt)
    lines = [line for text in (system, user) if text for line in text.split("\n")]
    return "\n".join(line for line in lines if not placeholders(line) & prompt.variables.keys())


def local_text(case: Case) -> str:
    return "\n".join(map(as_text, case.inputs.values()))


def contract_labels(contract: Any) -> dict[str, list[str]]:
    """The labels of each enum property of a JSON Schema."""
    properties = contract.get("properties", {}) if isinstance(contract, dict) else {}
    return {
        name: schema["enum"]
        for name, schema in properties.items()
        if isinstance(schema, dict) and schema.get("enum")
        if all(isinstance(label, str) for label in schema["enum"])
    }


def local_labels(request: RunRequest) -> dict[str, list[str]]:
    contract = request.prompt.output_contract
    if contract is None:
        # A quick eval has no contract. A schema that every case asserts gives no answer away.
        first, *others = (
            [check.value for check in case.assertions if check.type == "is-valid-json-schema"]
            for case in request.cases
        )
        shared = (schema for schema in first if all(schema in other for other in others))
        contract = next(shared, None)
    if not (labels := contract_labels(contract)):
        raise LoopError(
            "a local model can only choose among labels. Give the prompt an output_contract with "
            "an enum property (in a quick eval, assert one such schema in every case), or use a "
            "language model"
        )
    return labels
