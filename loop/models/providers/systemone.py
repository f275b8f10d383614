"""Calls decision models at `POST /v1/systemone`, which answer with probabilities and no text."""

import json
import os
from typing import Annotated, Any

import httpx2
from pydantic import BaseModel, Field, ValidationError

from loop.errors import LoopError
from loop.models.failures import RequestRejected, failure_of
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
from loop.models.replies import Received
from loop.runlog.probabilities import likeliest
from loop.runlog.setup import Usage

_BASE_URL = "SYSTEMONE_BASE_URL"
_MOST_CHOICES = 255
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
        self._url = base.rstrip("/").removesuffix("/v1") + "/v1/systemone"
        self.endpoint = f"systemone {self._url}"
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._http = httpx2.Client(headers=headers, timeout=TIMEOUT, verify=trust(_BASE_URL))

    def output_limit(self, request: Request) -> int:
        """Returns what a budget must allow for the prompt, which each question repeats."""
        repeats = sum(len(axis.labels) if axis.several else 1 for axis in request.axes) - 1
        return max(0, repeats) * len(_instructions(request).encode())

    def body(self, request: Request) -> Body:
        if not request.axes:
            raise LoopError(
                f"systemone:{self._model_id} only chooses among labels, and writes nothing"
            )
        instructions, questions = _instructions(request), dict[str, Any]()
        for axis in request.axes:
            questions |= _questions(axis, instructions)
        return {"model": self._model_id, "state": request.user, "questions": questions}

    def send(self, body: Body) -> Received:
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
        return parse_response(reply, body)

    def adapt(self, rejection: RequestRejected) -> str | None:
        return None

    def close(self) -> None:
        self._http.close()


def _instructions(request: Request) -> str:
    """Returns the prompt followed by the examples, since the API has no turns."""
    turns = (f"{'Text' if t.role == 'user' else 'Answer'}: {t.text}" for t in request.history)
    return "\n\n".join(filter(None, [request.system, *turns]))


def _questions(axis: AskedAxis, instructions: str) -> dict[str, Any]:
    """Asks about one axis. A scale is a choice too, since only that type has probabilities."""
    if axis.several:
        return {
            f"{axis.name}{_OF_LABEL}{label}": {
                "type": "noul",
                "instructions": f"{instructions}\n\nDoes the {axis.name} {label} apply?",
            }
            for label in axis.labels
        }
    if len(axis.labels) > _MOST_CHOICES:
        raise LoopError(f"systemone: takes {_MOST_CHOICES} labels, and {axis.name} has more")
    question = f"{instructions}\n\nChoose the {axis.name}."
    criteria = {label: label for label in axis.labels}
    return {axis.name: {"type": "choice", "instructions": question, "criteria": criteria}}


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


def parse_response(reply: Any, body: Body) -> Received:
    try:
        given = _Decisions.model_validate(reply)
    except ValidationError:
        return Received(None, error=reply.get("error") if isinstance(reply, dict) else None)
    labels: dict[str, Any] = {}
    probabilities: dict[str, dict[str, float]] = {}
    for name, question in body["questions"].items():
        answer = given.answers.get(name, _Decision())
        if question["type"] == "noul":
            if answer.noul is None:
                return Received(None, error=f"the reply does not answer {name!r}")
            axis, _, label = name.partition(_OF_LABEL)
            probabilities.setdefault(axis, {})[label] = min(1.0, answer.noul)
            labels[axis] = likeliest(probabilities[axis], several=True)
            continue
        labels[name] = answer.choice
        chances = {
            label: (answer.probabilities or {}).get(label, 0) for label in question["criteria"]
        }
        if total := sum(chances.values()):
            probabilities[name] = {label: chance / total for label, chance in chances.items()}
    counts = given.usage or _DecisionUsage()
    # A server that reports no usage is counted at four characters a token.
    tokens = counts.input_tokens or counts.prompt_tokens or len(json.dumps(body)) // 4
    text = json.dumps(labels, ensure_ascii=False)
    usage = Usage(calls=1, input_tokens=tokens)
    return Received(usage, "stop", text, model=reply.get("model"), probabilities=probabilities)
