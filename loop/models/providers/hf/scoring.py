"""Runs a model on a label tree after each of many rows, in the fastest way that it allows.

There are three scorers, which give the same scores. Each can also say what a step will cost
without a model, so a forecast counts the very work that will be done.
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy, deepcopy
from functools import reduce
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import DynamicCache

from loop.models.providers.hf.arithmetic import OutputLayer
from loop.models.providers.hf.label_tree import LabelTree, Tokens, shared_length

_NO_PARENT = -1
# Each branch in a batch has a copy of the prefix's cache, so it counts as so many tokens of a pack.
_TOKENS_PER_BRANCH = 32
# A prefix that loses more tokens than this to the next one is another prompt, and is kept.
_WORTH_KEEPING = 32


class Scorer:
    """Runs the whole prompt once for each branch of the tree, which suits any architecture."""

    def __init__(self, model: Any, head: OutputLayer) -> None:
        self._model, self._head = model, head

    @staticmethod
    def sizes(rows: Iterable[Tokens], tree: LabelTree) -> Iterator[int]:
        """Yield the tokens that each row adds to a step."""
        return (sum(len(row) + len(leaf) for leaf in tree.leaves) for row in rows)

    @staticmethod
    def passes(rows: int, tree: LabelTree, room: int) -> int:
        """Count the calls of the model in a step of so many rows."""
        return rows * len(tree.leaves)

    def reusable(self, prefix: Tokens) -> int:
        """Count the tokens of a prefix that need not be encoded again."""
        return 0

    def set_prefix(self, prefix: Tokens, room: int) -> None:
        """Encode what the next rows follow, in passes of at most `room` tokens."""

    def score(self, rows: Sequence[Tokens], tree: LabelTree, room: int) -> list[list[float]]:
        """Return the log-probability of each of the tree's edges after each row."""
        columns = {token: at for at, token in enumerate(tree.vocabulary or ())}
        places = {fork: at for at, fork in enumerate(tree.forks)}
        forks = [places[path] for path, _ in tree.edges]
        tokens = [columns.get(token, token) for _, token in tree.edges]
        logits = self._logits(rows, tree, room)
        return [own.float().log_softmax(-1)[forks, tokens].tolist() for own in logits]

    def _logits(self, rows: Sequence[Tokens], tree: LabelTree, room: int) -> Iterable[Any]:
        """Give each row's logits for the tree's vocabulary, at each of its forks."""
        for row in rows:
            after: dict[Tokens, Any] = {}
            for leaf in tree.leaves:
                kept = len(leaf) + 1
                logits = self._run([row + leaf], None, logits_to_keep=kept, use_cache=False).logits
                logits = logits[0, -kept:, tree.vocabulary or slice(None)]
                after |= {leaf[:length]: logits[length] for length in range(kept)}
            yield torch.stack([after[fork] for fork in tree.forks])

    def _run(self, batch: Sequence[Tokens], vocabulary: list[int] | None, **options: Any) -> Any:
        self._head.vocabulary = vocabulary
        try:
            return self._model(input_ids=torch.tensor(batch, device=self._model.device), **options)
        finally:
            self._head.vocabulary = None


class BranchingScorer(Scorer):
    """Encodes the prefix once, and copies its cache for each row and that for each branch.

    This suits a model whose cache cannot be masked or cut short, as with recurrent layers.
    """

    def __init__(self, model: Any, head: OutputLayer) -> None:
        super().__init__(model, head)
        self._saved: list[tuple[Tokens, Any]] = [((), None)]
        """Prefixes and their caches. Each goes on from the one before, and the last is in use."""

    @staticmethod
    def sizes(rows: Iterable[Tokens], tree: LabelTree) -> Iterator[int]:
        trunk = shared_length(tree.leaves)
        return (len(row) + trunk + sum(len(leaf) - trunk for leaf in tree.leaves) for row in rows)

    @staticmethod
    def passes(rows: int, tree: LabelTree, room: int) -> int:
        return rows * (1 + len(_batches_of_leaves(tree, room)))

    def reusable(self, prefix: Tokens) -> int:
        return max(len(start) for start, _ in self._saved if prefix[: len(start)] == start)

    def set_prefix(self, prefix: Tokens, room: int) -> None:
        # The next prefix is likely to change where this one did, so the cache is saved there too.
        changed_at = shared_length([self._saved[-1][0], prefix])
        saved = [each for each in self._saved if prefix[: len(each[0])] == each[0]]
        self._saved = saved
        for end in (changed_at, len(prefix)):
            start, cache = saved[-1]
            if end > len(start):
                cache = deepcopy(cache)
                for at in range(len(start), end, room):
                    cache = self._continue([prefix[at : min(at + room, end)]], [0], cache, 1).cache
                saved.append((prefix[:end], cache))
        del saved[1:-2]

    def _logits(self, rows: Sequence[Tokens], tree: LabelTree, room: int) -> Iterable[Any]:
        trunk = tree.leaves[0][: shared_length(tree.leaves)]
        for row in rows:
            cache = deepcopy(self._saved[-1][1])
            output = self._continue([row + trunk], tree.vocabulary, cache, len(trunk) + 1)
            after = {trunk[:n]: output.logits[0, n - len(trunk) - 1] for n in range(len(trunk) + 1)}
            for leaves in _batches_of_leaves(tree, room):
                cache = deepcopy(output.cache)
                cache.reorder_cache(torch.zeros(len(leaves), dtype=torch.long))
                # Padding comes last, where nothing that is read depends on it.
                padded = [
                    leaf[len(trunk) :] + (0,) * (len(leaves[-1]) - len(leaf)) for leaf in leaves
                ]
                logits = self._continue(padded, tree.vocabulary, cache, len(padded[0])).logits
                for leaf, own in zip(leaves, logits, strict=True):
                    ends = range(len(trunk) + 1, len(leaf) + 1)
                    after |= {leaf[:end]: own[at] for at, end in enumerate(ends)}
            yield torch.stack([after[fork] for fork in tree.forks])

    def _continue(
        self, batch: Sequence[Tokens], vocabulary: list[int] | None, cache: Any, kept: int
    ) -> Any:
        return self._run(batch, vocabulary, cache=cache, use_cache=True, logits_to_keep=kept)


def _batches_of_leaves(tree: LabelTree, room: int) -> list[list[Tokens]]:
    leaves, size = tree.leaves if len(tree.leaves) > 1 else [], max(1, room // _TOKENS_PER_BRANCH)
    return [leaves[at : at + size] for at in range(0, len(leaves), size)]


class _Pack:
    """Rows and their trees as one forest of tokens, in which rows that begin alike share nodes."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, int], int] = {}
        """The place of each node, by its parent's place and its token."""

    def add(self, row: Tokens, paths: Sequence[Tokens] = ()) -> dict[Tokens, int]:
        """Add a row and the paths that follow it, and return the place of each path's end."""
        ends: dict[Tokens, int] = {(): reduce(self._child, row, _NO_PARENT)}
        for path in paths:
            ends[path] = self._child(ends[path[:-1]], path[-1])
        return ends

    def ancestors(self) -> Any:
        """Return a matrix of the nodes that each node sees: itself, and those that lead to it."""
        sees = np.eye(len(self.nodes), dtype=bool)
        for (parent, _), node in self.nodes.items():
            if parent != _NO_PARENT:
                sees[node] |= sees[parent]
        return torch.from_numpy(sees)

    def _child(self, parent: int, token: int) -> int:
        return self.nodes.setdefault((parent, token), len(self.nodes))


class PackedScorer(Scorer):
    """Encodes the prefix once, and then many rows with their trees in a single pass.

    A mask lets each token see the prefix and its own ancestors, and its position is its depth.
    """

    def __init__(self, model: Any, head: OutputLayer) -> None:
        super().__init__(model, head)
        self._prefix: Tokens = ()
        # Without the model's settings, a layer with a sliding window keeps every key too.
        self._cache = DynamicCache()
        self._earlier: tuple[Tokens, Any] = ((), None)
        """The prefix before this one, with its cache, since a search returns to its best prompt."""
        settings = model.config.get_text_config()
        self._layer_types = set(getattr(settings, "layer_types", None) or ())
        self._window = getattr(settings, "sliding_window", None)

    @staticmethod
    def sizes(rows: Iterable[Tokens], tree: LabelTree) -> Iterator[int]:
        pack = _Pack()
        for row in rows:
            before = len(pack.nodes)
            pack.add(row, tree.paths)
            yield len(pack.nodes) - before

    @staticmethod
    def passes(rows: int, tree: LabelTree, room: int) -> int:
        return 1

    def reusable(self, prefix: Tokens) -> int:
        return max(shared_length([known, prefix]) for known in (self._prefix, self._earlier[0]))

    def set_prefix(self, prefix: Tokens, room: int) -> None:
        reusable, shared = self.reusable(prefix), shared_length([self._prefix, prefix])
        if reusable > shared:
            self._earlier, (_, self._cache) = (self._prefix, self._cache), self._earlier
        elif len(self._prefix) - shared > _WORTH_KEEPING:
            # A layer's tensors are replaced and never written to, so the two caches may share them.
            self._earlier = self._prefix, copy(self._cache)
            self._earlier[1].layers = [*map(copy, self._cache.layers)]
        self._prefix = prefix[:reusable]
        for start in range(len(self._prefix), len(prefix), room):
            pack = _Pack()
            pack.add(prefix[start : start + room])
            self._run_pack(pack, [0], [0])
            self._prefix = prefix[: start + room]

    def _logits(self, rows: Sequence[Tokens], tree: LabelTree, room: int) -> Iterable[Any]:
        pack = _Pack()
        ends = [pack.add(row, tree.paths) for row in rows]
        read = [own[fork] for own in ends for fork in tree.forks]
        return list(self._run_pack(pack, tree.vocabulary, read).split(len(tree.forks)))

    def _run_pack(self, pack: _Pack, vocabulary: list[int] | None, read: list[int]) -> Any:
        device, length = self._model.device, len(self._prefix)
        self._cut_cache_to_prefix()
        ancestors = pack.ancestors()
        positions = ancestors.sum(1) - 1 + length
        sees = torch.cat([torch.ones(len(ancestors), length, dtype=torch.bool), ancestors], dim=1)
        mask = self._additive(sees)
        if self._window and self._layer_types != {"full_attention"}:
            distance = positions[:, None] - torch.cat([torch.arange(length), positions])
            sliding = self._additive(sees & (distance < self._window))
            by_type = {"full_attention": mask, "sliding_attention": sliding}
            mask = by_type if self._layer_types else sliding
        return self._run(
            [tuple(token for _, token in pack.nodes)],
            vocabulary,
            position_ids=positions[None].to(device),
            attention_mask=mask,
            cache=self._cache,
            use_cache=True,
            logits_to_keep=torch.tensor(read, device=device),
        ).logits[0]

    def _additive(self, sees: Any) -> Any:
        dtype = self._model.dtype
        mask = torch.zeros(sees.shape, dtype=dtype).masked_fill(~sees, torch.finfo(dtype).min)
        return mask[None, None].to(self._model.device)

    def _cut_cache_to_prefix(self) -> None:
        if not self._prefix:
            self._cache = DynamicCache()
        for layer in self._cache.layers:
            # A pass that ran out of memory may have stopped anywhere, even between these two.
            if layer.is_initialized:
                layer.keys = layer.keys[..., : len(self._prefix), :]
                layer.values = layer.values[..., : len(self._prefix), :]


def expected_scorer(outline: Any) -> type[Scorer]:
    """Choose a scorer by a model's architecture. `outline` is the model without its weights."""
    settings = outline.config.get_text_config()
    layer_types = set(getattr(settings, "layer_types", None) or ())
    # Older architectures make masks or biases of their own, from a token's place in the pass.
    takes_a_mask = outline._supports_attention_backend and not getattr(outline, "_is_stateful", 0)
    is_plain = layer_types <= {"full_attention", "sliding_attention"}
    return PackedScorer if takes_a_mask and is_plain else BranchingScorer


def longest_shared(settings: Any) -> float:
    """Return the length past which a model encodes a prefix differently, as long RoPE does."""
    rope = getattr(settings, "rope_parameters", None) or {}
    kinds = [rope, *(each for each in rope.values() if isinstance(each, dict))]
    long = [each for each in kinds if each.get("rope_type") == "longrope"]
    return min((each["original_max_position_embeddings"] for each in long), default=float("inf"))


def checked_scorer(
    expected: type[Scorer], model: Any, head: OutputLayer, tree: LabelTree, *, is_exact: bool
) -> Scorer:
    """Open the fastest scorer that gives the model's plain scores on two made-up rows."""
    prefix, rows, room = (11, 12, 13, 14), [(15, 16, 17), (18, 19)], 2 * _TOKENS_PER_BRANCH
    plain = Scorer(model, head)
    right = torch.tensor(plain.score([prefix + rows[-1]], tree, room)[0])
    kinds: list[type[Scorer]] = [expected, BranchingScorer]
    for kind in dict.fromkeys(kinds):
        scorer = kind(model, head)
        try:
            scorer.set_prefix(prefix, room)
            errors = (torch.tensor(scorer.score(rows, tree, room)[-1]) - right).abs()
        except Exception:  # An architecture that takes no such mask or cache fails in its own way.
            continue
        if errors.max() < 2e-3 if is_exact else errors.mean() < 0.5:
            return kind(model, head)
    return plain


class Step(NamedTuple):
    """Rows that are scored together, after a prefix that they share."""

    kind: type[Scorer]
    prefix: Tokens
    rows: list[Tokens]
    sizes: list[int]
    """These are the tokens that each row adds."""


def next_step(
    kind: type[Scorer], rows: Sequence[Tokens], shared: int, tree: LabelTree, room: int, most: float
) -> Step:
    """Take as many of the first rows as fit in `room` tokens, and at least one.

    All the rows share their first `shared` tokens. One of over `most` tokens must be run whole.
    """
    fitting = list(takewhile(lambda row: len(row) + tree.depth <= most, rows))
    if kind is Scorer or not fitting:
        kind, shared, fitting = Scorer, 0, [rows[0]]
    elif len(rows[0]) - shared > 2 * room:  # A prefix is encoded in parts, which bounds the memory.
        shared, fitting = len(rows[0]) - 1, [rows[0]]
    totals = accumulate(kind.sizes((row[shared:] for row in fitting), tree))
    count = max(1, sum(1 for _ in takewhile(lambda total: total <= room, totals)))
    taken = [row[shared:] for row in fitting[:count]]
    return Step(kind, rows[0][:shared], taken, list(kind.sizes(taken, tree)))
