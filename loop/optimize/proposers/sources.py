"""This module turns what a user names as the proposer into one that the loop can ask.

That is a language model, a keyless proposer, or one outside the program: an agent, a command or a
function. Each answer from outside is logged before it is used.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from loop.errors import LoopError
from loop.inference.session import Session
from loop.models import function
from loop.models.client import Client, CutPromptDetector
from loop.models.function import UserCode
from loop.models.messages import Reply, Request
from loop.models.model import LOCAL_MODELS, LanguageModel, LocalModel, Model
from loop.models.prices import FREE
from loop.models.resolution import resolve_model
from loop.optimize.feedback import (
    FIELDS,
    TOO_LONG,
    Feedback,
    NoProposal,
    Proposal,
    Proposer,
    proposal_in,
    proposal_of,
)
from loop.optimize.proposers import command
from loop.optimize.proposers.examples import ExampleProposer
from loop.optimize.proposers.glossary import GlossaryProposer
from loop.optimize.proposers.instructions import listed_rows, render_request
from loop.options import Option
from loop.runlog.records import OutsideProposal, ProposerRoute
from loop.runlog.setup import Price

_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in FIELDS},
    "required": list(FIELDS),
    "additionalProperties": False,
}
_SCHEMA_WITH_EXAMPLES = _SCHEMA | {
    "properties": _SCHEMA["properties"]
    | {"examples": {"type": "array", "items": {"type": "string"}}},
    "required": [*FIELDS, "examples"],
}
_RATIONALE_TOKENS = 600
_MOST_OUTPUT_TOKENS = 32_000
# A first request lists this many bytes of A: about 30,000 tokens, or less for a model that runs on
# this machine, or for Ollama's command, which silently cuts what is over its context.
TRAINING_BYTES, _TRAINING_BYTES_HERE, _TRAINING_BYTES_FOR_OLLAMA = 120_000, 30_000, 4000


# From a request's text to its answer.
Respond = Callable[[str], Proposal | NoProposal]


AGENT, EXAMPLES = "agent", "examples"

# A function takes the request's text, and returns the three fields.
ProposerSpec = str | Callable[[str], Any]
AnyProposer = Annotated[
    ProposerSpec | None,
    Option(
        "What edits the prompt: a model, `examples`, `agent` (see `loop ask`) or `command:CMD`. "
        "Default: a hosted model itself, and a keyless proposer for any other.",
        "M",
    ),
]

_KEYLESS_NOTE = "The edits come from a proposer that mines terms from A, not a language model."
_EXAMPLES_NOTE = "The edits only choose rows of A as examples; the instructions stay as they are."
_OUTSIDE_NOTE = "The edits come from outside the program; what their proposer spent is not counted."


class LanguageModelProposer:
    def __init__(self, client: Client) -> None:
        self._client = client

    def propose(self, feedbacks: Sequence[Feedback]) -> list[Proposal | NoProposal]:
        requests = [*map(proposal_request, feedbacks)]
        return [*map(_read, feedbacks, requests, self._client.complete(requests))]


def proposal_request(feedback: Feedback) -> Request:
    bytes_per_char = len(feedback.prompt.encode()) / len(feedback.prompt)
    room = int(feedback.brief.constraints.max_chars * bytes_per_char / 3) + _RATIONALE_TOKENS
    limit = min(room, _MOST_OUTPUT_TOKENS)
    schema = _SCHEMA_WITH_EXAMPLES if feedback.brief.may_name_examples else _SCHEMA
    return Request("", render_request(feedback), limit, schema, sample=feedback.draw)


def _read(feedback: Feedback, request: Request, reply: Reply) -> Proposal | NoProposal:
    # A server that cuts a request to fit has dropped the instructions or the prompt.
    is_too_long = reply.finish == "too_long" or CutPromptDetector().warning(request, reply)
    if is_too_long and listed_rows(feedback):
        return NoProposal(TOO_LONG)
    if reply.finish == "refused":
        return NoProposal("the model refused")
    if reply.finish == "truncated":
        return NoProposal("the reply was truncated; keep the prompt and the rationale shorter")
    if reply.finish != "complete":
        return NoProposal(f"the request got no usable reply ({reply.finish.replace('_', ' ')})")
    return proposal_in(reply.text)


class AwaitingProposal(Exception):
    """Nothing can go on until an agent answers this request."""

    def __init__(self, request: str) -> None:
        self.request = request


def wait_for_agent(request: str) -> Proposal:
    raise AwaitingProposal(request)


class OutsideProposer:
    """This asks outside the program. A round that is taken up again gets its logged answers."""

    def __init__(
        self,
        respond: Respond,
        logged: Sequence[OutsideProposal],
        log: Callable[[OutsideProposal], None],
    ) -> None:
        self._respond = respond
        self._unused = list(logged)
        self._log = log

    def propose(self, feedbacks: Sequence[Feedback]) -> list[Proposal | NoProposal]:
        return [self._answer(feedback) for feedback in feedbacks]

    def _answer(self, feedback: Feedback) -> Proposal | NoProposal:
        iteration = len(feedback.earlier_edits) + 1
        self._unused = [record for record in self._unused if record.iteration == iteration]
        if self._unused:
            record = self._unused.pop(0)
        else:
            record = record_of(self._respond(render_request(feedback)), iteration)
            self._log(record)
        if record.problem:
            return NoProposal(record.problem)
        examples = None if record.examples is None else tuple(record.examples)
        return Proposal(record.revised_prompt, record.rationale, record.edit_summary, examples)


def record_of(answer: Proposal | NoProposal, iteration: int) -> OutsideProposal:
    if isinstance(answer, NoProposal):
        return OutsideProposal(iteration=iteration, problem=answer.reason)
    return OutsideProposal(
        iteration=iteration,
        revised_prompt=answer.prompt,
        rationale=answer.rationale,
        edit_summary=answer.summary,
        examples=None if answer.examples is None else list(answer.examples),
    )


@dataclass(frozen=True)
class ProposerContext:
    session: Session
    timeout: float
    logged: Sequence[OutsideProposal]
    log: Callable[[OutsideProposal], None]


@dataclass(frozen=True)
class ProposerSource:
    """This describes a proposer that has not been opened yet."""

    name: str
    route: ProposerRoute
    open: Callable[[ProposerContext], Proposer]
    price: Price | None = FREE
    """This program pays this price for its calls."""
    note: str | None = None
    is_keyless: bool = False
    is_metered: bool = False
    program: str | None = None
    """This starts it again, where it is the user's own program."""
    training_bytes: int = TRAINING_BYTES
    """Its context is taken to hold this much of A."""


def resolve_proposer(
    spec: ProposerSpec | None,
    classifier: Model,
    prices: Mapping[str, Price | None] | None = None,
    examples: int | None = None,
) -> ProposerSource:
    """By default a hosted model proposes its own edits, and any other gets a keyless proposer.

    `prices` are a log's, and `examples` is the number that the user asked for.
    """
    scores_labels = isinstance(classifier, LanguageModel) and classifier.scores_labels
    if spec == EXAMPLES or (not spec and (examples or scores_labels)):
        if examples == 0:
            raise LoopError(
                f"the proposer `{EXAMPLES}` only chooses examples, and --examples 0 forbids them. "
                "Name one that edits the instructions, such as --proposer agent"
            )
        return ProposerSource(
            EXAMPLES, "model", lambda _: ExampleProposer(), note=_EXAMPLES_NOTE, is_keyless=True
        )
    if callable(spec):
        return _function(function.function_name(spec), spec)
    if spec == AGENT:
        return _outside(AGENT, "agent", lambda _: wait_for_agent)
    if spec and spec.startswith(command.PREFIX):
        return _command(command.Command.parse(spec))
    model = resolve_model(spec) if spec else classifier
    if spec and isinstance(model, function.FunctionModel):
        return replace(_function(spec, model.function), program=spec)
    if isinstance(model, LanguageModel):
        return _language_model(replace(model, price=(prices or {}).get(model.name, model.price)))
    local = model if isinstance(model, LocalModel) else LOCAL_MODELS["local"]
    return ProposerSource(
        local.name,
        "model",
        lambda _: GlossaryProposer(local.embedder()),
        note=_KEYLESS_NOTE,
        is_keyless=True,
    )


def _language_model(model: LanguageModel) -> ProposerSource:
    def open_proposer(context: ProposerContext) -> Proposer:
        return LanguageModelProposer(context.session.client(model, live=True))

    room = _TRAINING_BYTES_HERE if model.runs_here else TRAINING_BYTES
    return ProposerSource(
        model.name, "model", open_proposer, model.price, is_metered=True, training_bytes=room
    )


def _outside(
    name: str, route: ProposerRoute, responder: Callable[[ProposerContext], Respond]
) -> ProposerSource:
    def open_proposer(context: ProposerContext) -> Proposer:
        return OutsideProposer(responder(context), context.logged, context.log)

    return ProposerSource(name, route, open_proposer, note=_OUTSIDE_NOTE)


def _command(program: command.Command) -> ProposerSource:
    def responder(context: ProposerContext) -> Respond:
        return lambda request: program.answer(request, context.timeout, context.session.callbacks)

    source = replace(_outside(program.name, "command", responder), program=program.spec)
    is_ollama = "--nowordwrap" in program.name
    return replace(source, training_bytes=_TRAINING_BYTES_FOR_OLLAMA) if is_ollama else source


def _function(name: str, propose: Callable[..., Any]) -> ProposerSource:
    def responder(context: ProposerContext) -> Respond:
        code = UserCode(propose, "the proposer function", 1, context.session.callbacks)
        context.session.on_close(code.close)
        return lambda request: _returned(code.call(request))

    return _outside(name, "function", responder)


def _returned(given: Any) -> Proposal | NoProposal:
    if given is None:
        return NoProposal("the function proposed nothing")
    if isinstance(given, str):
        return proposal_in(given)
    if isinstance(given, Mapping):
        return proposal_of(given)
    if isinstance(given, tuple | list) and len(given) == len(FIELDS):
        return proposal_of(dict(zip(FIELDS, given, strict=True)))
    if all(hasattr(given, name) for name in FIELDS):
        return proposal_of({name: getattr(given, name, None) for name in (*FIELDS, "examples")})
    raise LoopError(
        f"the proposer function returned a {type(given).__name__}; "
        f"return a dict of {', '.join(FIELDS)}"
    )
