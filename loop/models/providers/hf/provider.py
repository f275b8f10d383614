"""A chat model that runs in this process."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import torch

from loop.errors import LoopError
from loop.models.failures import RequestRejected
from loop.models.messages import AskedAxis, Request, Turn
from loop.models.providers.hf.label_tree import Chat, Choice, LabelTree, choices_of, shared_length
from loop.models.providers.hf.loading import Checkpoint
from loop.models.providers.hf.scoring import PackedScorer, PlainScorer, open_scorer
from loop.models.providers.protocol import Body
from loop.models.replies import Received, json_reply
from loop.runlog.probabilities import likeliest
from loop.runlog.setup import Usage

# Tokens in one pass. More would only add attention between rows that the mask then hides.
_PACK_ON_CPU, _PACK_ON_GPU = 640, 2048
_Outcomes = Iterator[Received | RequestRejected]


class HuggingFace:
    least_cached_tokens = 0
    endpoint = "hf"

    def __init__(self, model_id: str) -> None:
        self._checkpoint = Checkpoint(model_id)
        self._chat = Chat(self._checkpoint.tokenizer)
        self._served = f"{model_id}@{self._checkpoint.revision}"

    def output_limit(self, request: Request) -> int:
        return request.max_tokens

    def body(self, request: Request) -> Body:
        is_scored = bool(request.axes) and not request.is_free_text
        if is_scored and any(axis.several for axis in request.axes):
            request = _with_flags(request)
        if request.schema:
            request = request.with_schema_in_words()
        system = [{"role": "system", "content": request.system}] if request.system else []
        body: Body = {
            "model": self._checkpoint.name,
            "revision": self._checkpoint.revision,
            "messages": [*system, *({"role": t.role, "content": t.text} for t in request.turns)],
        }
        if is_scored:
            return body | {"score": json.loads(json.dumps([*map(asdict, request.axes)]))}
        if request.tools:
            raise LoopError("an hf: model is sent no tools; serve it, and use --model openai:ID")
        return body | {"max_tokens": request.max_tokens, "temperature": request.temperature or 0}

    def send(self, body: Body) -> Received:
        (outcome,) = self.send_all([body], lambda _: None)
        if isinstance(outcome, RequestRejected):
            raise outcome
        return outcome

    def send_all(self, bodies: Sequence[Body], reserve: Callable[[int], None]) -> _Outcomes:
        try:
            for axes, alike in groupby(bodies, lambda body: body.get("score")):
                if axes:
                    yield from self._score(list(alike), axes, reserve)
                else:
                    yield from (self._generate(body, reserve) for body in alike)
        except (RuntimeError, MemoryError) as error:
            if not isinstance(error, MemoryError) and "memory" not in str(error):
                raise
            raise LoopError(
                f"hf:{self._checkpoint.name} ran out of memory. Shorten the prompt or the rows, "
                "or choose a smaller model"
            ) from None

    def seconds_for(self, tokens: int) -> float:
        return tokens * self._checkpoint.seconds_per_token()

    def adapt(self, rejection: RequestRejected) -> str | None:
        return None

    def close(self) -> None:
        pass

    @cached_property
    def _scorer(self) -> PackedScorer | PlainScorer:
        probe = Choice("", None, {"a": ["One of them"], "b": ["The other one"]})
        return open_scorer(self._checkpoint.model, LabelTree(self._chat, [probe]))

    def _score(
        self, bodies: list[Body], axes: list[Any], reserve: Callable[[int], None]
    ) -> _Outcomes:
        tree = LabelTree(self._chat, choices_of(axes))
        rows = [self._chat.tokens(body["messages"]) for body in bodies]
        rows = [row[: len(row) - tree.taken_back] for row in rows]
        rejections = [self._too_long(len(row) + tree.depth) for row in rows]
        fitting = [row for row, rejection in zip(rows, rejections, strict=True) if not rejection]
        scored = self._scored(fitting, tree, reserve)
        for rejection in rejections:
            if rejection:
                yield rejection
                continue
            scores, tokens = next(scored)
            found = tree.probabilities(scores)
            labels = {
                tuple(axis["path"]): likeliest(found[axis["name"]], several=axis["several"])
                for axis in axes
            }
            usage = Usage(calls=1, input_tokens=tokens)
            yield Received(
                usage, "stop", json_reply(labels), model=self._served, probabilities=found
            )

    def _scored(
        self, rows: list[list[int]], tree: LabelTree, reserve: Callable[[int], None]
    ) -> Iterator[tuple[list[float], int]]:
        """Each row's scores, and the tokens that it took. The first is charged with the prefix."""
        scorer = self._scorer
        shared = min(shared_length(rows), min(map(len, rows)) - 1) if scorer.shares_prefix else 0
        reserve(shared + scorer.tokens_for(rows[0][shared:], tree))
        unpaid = scorer.set_prefix(rows[0][:shared])
        room = _PACK_ON_CPU if self._checkpoint.device.type == "cpu" else _PACK_ON_GPU
        sizes = [scorer.tokens_for(row[shared:], tree) for row in rows]
        start = 0
        while start < len(rows):
            end = start + 1
            while end < len(rows) and sum(sizes[start : end + 1]) <= room:
                end += 1
            reserve(unpaid + sum(sizes[start:end]))
            pack = scorer.score([row[shared:] for row in rows[start:end]], tree)
            for scores, size in zip(pack, sizes[start:end], strict=True):
                yield scores, size + unpaid
                unpaid = 0
            start = end

    def _generate(self, body: Body, reserve: Callable[[int], None]) -> Received | RequestRejected:
        row = self._chat.tokens(body["messages"])
        if rejection := self._too_long(len(row) + 1):
            return rejection
        most = min(body["max_tokens"], (self._checkpoint.context or 2**62) - len(row))
        reserve(len(row) + most)
        model, tokenizer = self._checkpoint.model, self._checkpoint.tokenizer
        tokens = torch.tensor([row], device=model.device)
        sampling = {"temperature": float(body["temperature"])} if body["temperature"] else {}
        written = model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=most,
            do_sample=bool(sampling),
            use_cache=True,
            **sampling,
        )[0, len(row) :]
        usage = Usage(calls=1, input_tokens=len(row), output_tokens=len(written))
        is_cut = len(written) == most and written[-1].item() not in tokenizer.all_special_ids
        text = tokenizer.decode(written, skip_special_tokens=True)
        return Received(usage, "length" if is_cut else "stop", text, model=self._served)

    def _too_long(self, tokens: int) -> RequestRejected | None:
        if (context := self._checkpoint.context) is None or tokens <= context:
            return None
        reason = (
            f"the prompt and the row are {tokens:,} tokens, past the model's context of {context:,}"
        )
        return RequestRejected(None, reason, "too_long")


def _with_flags(request: Request) -> Request:
    """A list says nothing of the labels that it omits, so each is asked for as true or false."""

    def shown(axis: AskedAxis, value: Any) -> Any:
        return {label: label in value for label in axis.labels} if axis.several else value

    def rewritten(turn: Turn) -> Turn:
        if not (labels := turn.labels):
            return turn
        given = (axis for axis in request.axes if axis.name in labels)
        return replace(turn, text=json_reply({a.path: shown(a, labels[a.name]) for a in given}))

    form = json_reply(
        {
            axis.path: dict.fromkeys(axis.labels, "true or false")
            if axis.several
            else f"one of {', '.join(axis.labels)}"
            for axis in request.axes
        }
    ).replace('"true or false"', "true or false")
    words = f"\n\nReply with JSON and nothing else, in this form:\n{form}"
    history = tuple(map(rewritten, request.history))
    if request.system:
        return replace(request, system=request.system + words, history=history, schema=None)
    return replace(request, user=request.user + words, history=history, schema=None)
