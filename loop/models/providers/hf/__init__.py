"""The `hf:` provider, a chat model that runs in this process on transformers.

It scores the labels, and generates only free text. `label_tree` says which tokens are scored,
`scoring` arranges them in passes, and `arithmetic` computes those in the model's precision.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import groupby
from statistics import median
from typing import Any

import torch

from loop.errors import LoopError
from loop.models.failures import RequestRejected
from loop.models.messages import AskedAxis, Request, Turn
from loop.models.model import WeightsId
from loop.models.providers.hf import arithmetic
from loop.models.providers.hf.label_tree import LabelTree, Tokens, choices_of, shared_length
from loop.models.providers.hf.loading import Loaded, find_checkpoint
from loop.models.providers.hf.scoring import Scorer, Step, longest_shared, next_step
from loop.models.providers.protocol import Body, Work
from loop.models.replies import Received, json_reply
from loop.runlog.probabilities import likeliest
from loop.runlog.setup import Usage

_Outcomes = Iterator[Received | RequestRejected]
_Reserve = Callable[[int], None]

_LEAST_ROOM = 16
# For forecasts: the time beside the matrix products, Python's own time, and a free-text answer.
_OVERHEAD, _SECONDS_PER_LAYER, _LIKELY_WRITTEN = 1.1, 0.001, 10


class HuggingFace:
    """Opening it settles the revision and the precision, and loads no weights."""

    least_cached_tokens = 0
    endpoint = "hf"

    def __init__(self, model_id: str) -> None:
        asked = WeightsId.parse(model_id)
        self._checkpoint = checkpoint = find_checkpoint(asked.name, asked.revision)
        self._precision = asked.precision or checkpoint.best_precision()
        self._weights = WeightsId(
            asked.name, checkpoint.revision, self._precision, asked.scoring or "constrained"
        )
        self.pinned_id = str(self._weights)
        self._served = f"{asked.name}@{checkpoint.revision}"
        self._is_whole = self._weights.scoring == "whole"
        self._chat = checkpoint.chat
        self._trees: dict[str, LabelTree] = {}
        self.notices: list[str] = []
        if self._chat.always_thinks:
            self.notices.append(
                f"hf:{asked.name} is made to think before it answers, and here it must answer at "
                "once, so it may do worse than it can. To let it think, serve it and use "
                "--model openai:ID"
            )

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
            "model": self._weights.name,
            "revision": self._weights.revision,
            "messages": [*system, *({"role": t.role, "content": t.text} for t in request.turns)],
        }
        # Version 0.2 named neither, and its logs and cached replies must still match.
        if self._weights != self._weights.as_in_version_0_2():
            body |= {"precision": self._precision, "scoring": self._weights.scoring}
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

    def send_all(self, bodies: Sequence[Body], reserve: _Reserve) -> _Outcomes:
        try:
            for axes, alike in groupby(bodies, lambda body: body.get("score")):
                if axes:
                    yield from self._score(list(alike), axes, reserve)
                else:
                    yield from (self._generate(body, reserve) for body in alike)
        except (RuntimeError, MemoryError) as error:
            if not _is_out_of_memory(error):
                raise
            raise LoopError(
                f"hf:{self._weights.name} ran out of memory. Shorten the prompt or the rows, "
                "or choose a smaller model"
            ) from None

    def forecast(self, sample: Sequence[Body], calls: int) -> Work:
        checkpoint, scale = self._checkpoint, calls / len(sample)
        if not (axes := sample[0].get("score")):
            lengths = [len(self._chat.tokens(body["messages"])) for body in sample]
            written = min(_LIKELY_WRITTEN, sample[0]["max_tokens"])
            each = (self._work(n + written, written, n / 2) for n in lengths)
            return sum(each, Work()) * scale
        tree, room = self._tree(axes), checkpoint.room(self._precision)
        rows = sorted(self._row(body, tree) for body in sample)
        shared, start, of_rows, of_prefix = _shared_by(rows), 0, Work(), Work()
        while start < len(rows):
            step = self._next_step(checkpoint.scorer_kind, rows[start:], shared, tree, room)
            if step.prefix:
                of_prefix = self._work(shared, shared / room + 1, (shared + room) / 2)
            tokens = max(0, len(step.prefix) - shared) + sum(step.sizes)
            passes = step.kind.passes(len(step.rows), tree, room)
            of_rows += self._work(tokens, passes, len(step.prefix) + sum(step.sizes) / passes)
            start += len(step.rows)
        return of_prefix + of_rows * scale

    def seconds_to_load(self) -> float:
        if self._checkpoint.is_loaded(self._precision):
            return 0
        check = self._work(tokens=50, passes=6, keys=0).seconds
        return self._checkpoint.weights_per_token * self._timing.to_convert + check

    def adapt(self, rejection: RequestRejected) -> str | None:
        return None

    def close(self) -> None:
        pass

    @cached_property
    def _loaded(self) -> Loaded:
        loaded = self._checkpoint.load(self._precision)
        if type(loaded.scorer) is not self._checkpoint.scorer_kind:
            self.notices.append(
                f"hf:{self._weights.name} cannot be run in the fast way that its architecture "
                "suggests, so it will take more time and tokens than the forecast says"
            )
        return loaded

    @property
    def _timing(self) -> arithmetic.Timing:
        device = self._checkpoint.device(self._precision)
        return arithmetic.fastest_kernel(self._precision, self._checkpoint.shape, device)

    def _work(self, tokens: int, passes: float, keys: float) -> Work:
        """Estimate some passes, in which each token attends to so many keys."""
        checkpoint, timing = self._checkpoint, self._timing
        device, dtype = checkpoint.device(self._precision), arithmetic.dtype_of(self._precision)
        _, per_key = arithmetic.timed_attention(checkpoint.shape, device, dtype)
        per_weight = max(tokens * median(timing.per_token), passes * median(timing.per_pass))
        per_layer = tokens * keys * per_key + passes * _SECONDS_PER_LAYER
        products = checkpoint.weights_per_token * per_weight * _OVERHEAD
        return Work(tokens, products + checkpoint.settings.num_hidden_layers * per_layer)

    def _tree(self, axes: list[Any]) -> LabelTree:
        if (key := json.dumps(axes)) not in self._trees:
            choices = choices_of(axes, whole=self._is_whole)
            self._trees[key] = LabelTree(self._chat, choices, whole=self._is_whole)
        return self._trees[key]

    def _row(self, body: Body, tree: LabelTree) -> Tokens:
        tokens = self._chat.tokens(body["messages"])
        return tokens[: len(tokens) - tree.taken_back]

    def _next_step(
        self, kind: type[Scorer], rows: list[Tokens], shared: int, tree: LabelTree, room: int
    ) -> Step:
        return next_step(kind, rows, shared, tree, room, longest_shared(self._checkpoint.settings))

    def _score(self, bodies: list[Body], axes: list[Any], reserve: _Reserve) -> _Outcomes:
        tree = self._tree(axes)
        rows = [self._row(body, tree) for body in bodies]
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
        self, rows: list[Tokens], tree: LabelTree, reserve: _Reserve
    ) -> Iterator[tuple[list[float], int]]:
        """Yield each row's scores and tokens. A pass that runs out of memory is halved."""
        loaded, shared, start = self._loaded, _shared_by(rows), 0
        while start < len(rows):
            try:
                done = self._take_step(rows[start : start + loaded.room], shared, tree, reserve)
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error) or loaded.room <= _LEAST_ROOM:
                    raise
                loaded.room //= 2
                continue
            start += len(done)
            yield from done

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def _take_step(
        self, rows: list[Tokens], shared: int, tree: LabelTree, reserve: _Reserve
    ) -> list[tuple[list[float], int]]:
        """Score as many of the rows as fit. The first is charged with what is new in the prefix."""
        loaded = self._loaded
        with loaded.lock:
            step = self._next_step(type(loaded.scorer), rows, shared, tree, loaded.room)
            scorer = loaded.plain_scorer if step.kind is Scorer else loaded.scorer
            first, *others = step.sizes
            sizes = [len(step.prefix) - scorer.reusable(step.prefix) + first, *others]
            reserve(sum(sizes))
            scorer.set_prefix(step.prefix, loaded.room)
            scores = scorer.score(step.rows, tree, loaded.room)
        if not torch.tensor(scores).isfinite().all():
            raise LoopError(
                f"hf:{self._weights.name} overflows in {self._precision}; use another --precision"
            )
        return list(zip(scores, sizes, strict=True))

    def _generate(self, body: Body, reserve: _Reserve) -> Received | RequestRejected:
        before = self._chat.prompted if self._is_whole else self._chat.answering
        # A last space belongs to the first token that the model writes.
        opened = before if before == self._chat.prompted else before.rstrip(" ")
        taken_back, (opening,) = self._chat.continuations([opened])
        row = self._chat.tokens(body["messages"])
        row = row[: len(row) - taken_back] + opening
        if rejection := self._too_long(len(row) + 1):
            return rejection
        most = min(body["max_tokens"], (self._checkpoint.context or 2**62) - len(row))
        reserve(len(row) + most)
        model, tokenizer = self._loaded.model, self._checkpoint.tokenizer
        tokens = torch.tensor([row], device=model.device)
        sampling = {"temperature": float(body["temperature"])} if body["temperature"] else {}
        with self._loaded.lock, torch.inference_mode():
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


def _shared_by(rows: list[Tokens]) -> int:
    """Return the length of the rows' common prefix, which leaves each row a token to be read."""
    return min(shared_length([min(rows), max(rows)]), min(map(len, rows)) - 1)


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "memory" in str(error)


def _with_flags(request: Request) -> Request:
    """Ask for each of several labels as true or false, since a list is silent on the others."""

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
