"""What a prompt spec and a case become: a call to a language model, or a local model's task."""

from typing import Annotated, Any

from pydantic import Field, ValidationError

from loop.errors import LoopError, explain
from loop.evals.builtin.tools import tools_of
from loop.evals.inputs.request import RunRequest
from loop.evals.inputs.specs import Case, Name, Open, Prompt
from loop.evals.inputs.template import as_text, placeholders, render
from loop.models.messages import Request, Turn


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


def conversation(prompt: Prompt) -> tuple[str, list[Turn]]:
    """The system text and the turns, of which the last is the user's."""
    system: list[str] = []
    turns: list[Turn] = []
    for number, message in enumerate(_messages(prompt.template), 1):
        match message:
            case {"role": "system", "content": str(text)} if not turns:
                system.append(text)
            case {"role": "user" | "assistant" as role, "content": str(text)}:
                turns.append(Turn(role, text))
            case _:
                raise LoopError(
                    f"message {number} in the template of {prompt.id} cannot run on the builtin "
                    "adapter: each needs text as `content`, and a `role` of system (at the "
                    "start), user or assistant"
                )
    if not turns or turns[-1].role != "user":
        raise LoopError(
            f"the template of {prompt.id} must end with a user message, for the builtin adapter"
        )
    return "\n\n".join(system), turns


def _messages(template: Any) -> list[Any]:
    if isinstance(template, str):
        return [{"role": "user", "content": template}]
    if isinstance(template, dict):
        by_role = [{"role": role, "content": text} for role, text in sorted(template.items())]
        template = template.get("messages") or by_role
    return template if isinstance(template, list) else [template]


def language_request(prompt: Prompt, case: Case, sampling: Sampling, trial: int) -> Request:
    system, turns = conversation(prompt)
    *history, last = (Turn(turn.role, render(turn.text, case.inputs)) for turn in turns)
    return Request(
        system=render(system, case.inputs),
        user=last.text,
        max_tokens=sampling.max_tokens,
        schema=prompt.output_contract if prompt.metadata.get("structured_output") else None,
        temperature=sampling.temperature,
        sample=trial,
        history=tuple(history),
        tools=tools_of(prompt),
    )


def local_instructions(prompt: Prompt) -> str:
    """The template without the lines that hold a case's text."""
    system, turns = conversation(prompt)
    texts = filter(None, [system, *(turn.text for turn in turns)])
    lines = [line for text in texts for line in text.split("\n")]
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
