"""Calls decision models at `POST /v1/systemone`, which answer with probabilities and no text."""

import json
import math
import os
from typing import Annotated, Any

import httpx2
from pydantic import BaseModel, Field, ValidationError

from loop.errors import LoopError
from loop.models.failures import RequestRejected, ServiceFault, failure_of
from loop.models.messages import AskedAxis, Request
from loop.models.providers.protocol import Body
from loop.models.providers.transport import (
    TIMEOUT,
    Count,
    call_errors,
    check_addresses,
    header_setting,
    json_or_text,
    trust,
)
from loop.models.replies import Received, failure_in
from loop.runlog.probabilities import likeliest
from loop.runlog.setup import Usage

_BASE_URL = "SYSTEMONE_BASE_URL"
# vLLM takes the fewest questions in a call, and the fewest options in a question.
_MOST_QUESTIONS, _FEWEST_OPTIONS = 64, 26
_MOST_OPTIONS = 255
# A choice among too many labels is asked in parts, each of which also offers this option.
_NONE_OF_THESE = "(none of these)"
_PART = " (part "
# This joins a multi-label axis and one of its labels in a question's id.
_OF_LABEL = ": "
_Chance = Annotated[float, Field(ge=0, le=1.001)]


class SystemOne:
    least_cached_tokens = 2**62  # Servers cache the row, and not the questions.

    def __init__(self, model_id: str) -> None:
        if not (base := os.environ.get(_BASE_URL)):
            raise LoopError(f"set {_BASE_URL} to the server's address, and SYSTEMONE_API_KEY")
        check_addresses(_BASE_URL)
        key = header_setting("SYSTEMONE_API_KEY")
        self._model_id = model_id
        self._most_options = _MOST_OPTIONS
        self._url = base.rstrip("/").removesuffix("/v1") + "/v1/systemone"
        self.endpoint = f"systemone {self._url}"
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._http = httpx2.Client(headers=headers, timeout=TIMEOUT, verify=trust(_BASE_URL))

    def output_limit(self, request: Request) -> int:
        """Returns what a budget must allow for the prompt, which each question repeats."""
        count = sum(len(_questions(axis, "", self._most_options)) for axis in request.axes)
        repeats = max(0, count - 1)
        further_calls = repeats // _MOST_QUESTIONS
        prompt, row = _instructions(request).encode(), request.user.encode()
        return repeats * len(prompt) + further_calls * len(row)

    def body(self, request: Request) -> Body:
        if not request.axes:
            raise LoopError(
                f"systemone:{self._model_id} only chooses among labels, and writes nothing"
            )
        instructions, questions = _instructions(request), dict[str, Any]()
        for axis in request.axes:
            questions |= _questions(axis, instructions, self._most_options)
        return {"model": self._model_id, "state": request.user, "questions": questions}

    def send(self, body: Body) -> Received:
        """Asks the questions in as many calls as they need, and joins the answers."""
        questions = [*body["questions"].items()]
        answers, tokens, model = dict[str, _Decision](), 0, None
        try:
            for start in range(0, len(questions), _MOST_QUESTIONS):
                part = body | {"questions": dict(questions[start : start + _MOST_QUESTIONS])}
                given = self._post(part)
                counts = given.usage or _DecisionUsage()
                # A server that reports no usage is counted at four characters a token.
                tokens += counts.input_tokens or counts.prompt_tokens or len(json.dumps(part)) // 4
                answers, model = answers | given.answers, given.model
        except ServiceFault as fault:
            fault.usage = Usage(calls=int(tokens > 0), input_tokens=tokens)
            raise
        return _received(body, answers, Usage(calls=1, input_tokens=tokens), model)

    def _post(self, body: Body) -> "_Decisions":
        with call_errors(httpx2.HTTPError):
            response = self._http.post(self._url, json=body)
        reply = json_or_text(response.text)
        if response.status_code == 501:
            raise LoopError(
                f"{self._model_id} is no decision model (HTTP 501); for a chat model, use "
                f"--model openai:{self._model_id} --logprobs"
            )
        if not response.is_success:
            raise failure_of(response.status_code, reply, response.headers)
        try:
            return _Decisions.model_validate(reply)
        except ValidationError:
            error = reply.get("error") if isinstance(reply, dict) else None
            raise failure_in(Received(None, error=error)) from None

    def adapt(self, rejection: RequestRejected) -> str | None:
        if self._most_options == _FEWEST_OPTIONS:
            return None
        self._most_options = _FEWEST_OPTIONS
        return f"a choice among more than {_FEWEST_OPTIONS} labels is asked in parts"

    def close(self) -> None:
        self._http.close()


def _instructions(request: Request) -> str:
    """Returns the prompt followed by the examples, since the API has no turns."""
    turns = (f"{'Text' if t.role == 'user' else 'Answer'}: {t.text}" for t in request.history)
    return "\n\n".join(filter(None, [request.system, *turns]))


def _questions(axis: AskedAxis, instructions: str, most_options: int) -> dict[str, Any]:
    """Asks about one axis. A scale is a choice too, since only that type has probabilities."""
    if axis.several:
        return {
            f"{axis.name}{_OF_LABEL}{label}": {
                "type": "noul",
                "instructions": f"{instructions}\n\nDoes the {axis.name} {label} apply?",
            }
            for label in axis.labels
        }
    parts = {axis.name: axis.labels}
    if len(axis.labels) > most_options:
        count = math.ceil(len(axis.labels) / (most_options - 1))
        parts = {
            f"{axis.name}{_PART}{at + 1})": (*axis.labels[at::count], _NONE_OF_THESE)
            for at in range(count)
        }
    question = f"{instructions}\n\nChoose the {axis.name}."
    return {
        name: {"type": "choice", "instructions": question, "criteria": {x: x for x in options}}
        for name, options in parts.items()
    }


class _Decision(BaseModel):
    choice: str | None = None
    probabilities: dict[str, _Chance] | None = None
    noul: _Chance | None = None


class _DecisionUsage(BaseModel):
    input_tokens: Count = 0
    prompt_tokens: Count = 0


class _Decisions(BaseModel):
    answers: dict[str, _Decision]
    usage: _DecisionUsage | None = None
    model: Any = None


def _received(body: Body, answers: dict[str, _Decision], usage: Usage, model: Any) -> Received:
    """Turns the answers to a body's questions into each axis's label and probabilities."""
    labels: dict[str, Any] = {}
    probabilities: dict[str, dict[str, float]] = {}
    for name, question in body["questions"].items():
        answer = answers.get(name, _Decision())
        is_part = _NONE_OF_THESE in question.get("criteria", ())
        lacks_chance = question["type"] == "noul" and answer.noul is None
        if lacks_chance or (is_part and not answer.probabilities):
            return Received(usage, error=f"the reply does not answer {name!r}")
        if question["type"] == "noul":
            axis, _, label = name.partition(_OF_LABEL)
            probabilities.setdefault(axis, {})[label] = min(1.0, answer.noul or 0)
            labels[axis] = likeliest(probabilities[axis], several=True)
            continue
        axis, given = name.rpartition(_PART)[0] if is_part else name, answer.probabilities or {}
        chances = probabilities.setdefault(axis, {})
        chances |= {x: given.get(x, 0) for x in question["criteria"] if x != _NONE_OF_THESE}
        has_any = any(chances.values())
        labels[axis] = likeliest(chances, several=False) if is_part and has_any else answer.choice
    for axis, chances in list(probabilities.items()):
        if not isinstance(labels[axis], list):
            total = sum(probabilities.pop(axis).values())
            probabilities |= {axis: {x: p / total for x, p in chances.items()}} if total else {}
    text = json.dumps(labels, ensure_ascii=False)
    return Received(usage, "stop", text, model=model, probabilities=probabilities)
