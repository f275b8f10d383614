"""From what a user names or passes as the proposer to what it is, and how to open it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from loop.errors import LoopError
from loop.inference.session import Session
from loop.models import function
from loop.models.language import LanguageModel
from loop.models.local.model import LOCAL_MODELS, LocalModel
from loop.models.model import Model
from loop.models.prices import FREE
from loop.models.resolution import resolve_model
from loop.models.user_code import UserCode
from loop.optimize.proposers import NoProposal, Proposal, Proposer, command
from loop.optimize.proposers.answers import FIELDS, proposal_in, proposal_of
from loop.optimize.proposers.examples import ExampleProposer
from loop.optimize.proposers.glossary.proposer import GlossaryProposer
from loop.optimize.proposers.language_model import LanguageModelProposer
from loop.optimize.proposers.outside import OutsideProposer, Respond, wait_for_agent
from loop.runlog.records import OutsideProposal, ProposerRoute
from loop.runlog.usage import Price

AGENT, EXAMPLES = "agent", "examples"

# A function takes the request's text, and returns the three fields.
ProposerSpec = str | Callable[[str], Any]

_KEYLESS_NOTE = "The edits come from a proposer that mines terms from A, not a language model."
_EXAMPLES_NOTE = "The edits only choose rows of A as examples; the instructions stay as they are."
_OUTSIDE_NOTE = "The edits come from outside the program; what their proposer spent is not counted."


@dataclass(frozen=True)
class ProposerContext:
    session: Session
    timeout: float
    logged: Sequence[OutsideProposal]
    log: Callable[[OutsideProposal], None]


@dataclass(frozen=True)
class ProposerSource:
    name: str
    route: ProposerRoute
    open: Callable[[ProposerContext], Proposer]
    price: Price | None = FREE
    """Of what this program spends on it."""
    note: str | None = None
    is_keyless: bool = False
    is_metered: bool = False
    program: str | None = None
    """How to start it again, where it is the user's own program."""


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

    return ProposerSource(model.name, "model", open_proposer, model.price, is_metered=True)


def _outside(
    name: str, route: ProposerRoute, responder: Callable[[ProposerContext], Respond]
) -> ProposerSource:
    def open_proposer(context: ProposerContext) -> Proposer:
        return OutsideProposer(responder(context), context.logged, context.log)

    return ProposerSource(name, route, open_proposer, note=_OUTSIDE_NOTE)


def _command(program: command.Command) -> ProposerSource:
    def responder(context: ProposerContext) -> Respond:
        return lambda request: program.answer(request, context.timeout, context.session.callbacks)

    return replace(_outside(program.name, "command", responder), program=program.spec)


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
