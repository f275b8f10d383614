"""Scores a label tree after many rows, which share the key-value cache of their prefix.

Rows are packed into one sequence. A mask lets each token see the prefix, its own row and its own
ancestors in the tree, and positions start again at the prefix's end.
"""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache

from loop.models.providers.hf.label_tree import ROOT, LabelTree, shared_length

_PREFIX_STEP = 1024


class PlainScorer:
    """Runs each branch whole. It suits any architecture, recurrent ones too."""

    shares_prefix = False

    def __init__(self, model: Any) -> None:
        self.model = model

    def tokens_for(self, row: Sequence[int], tree: LabelTree) -> int:
        return sum(len(row) + len(path) for path in _leaves(tree))

    def set_prefix(self, prefix: Sequence[int]) -> int:
        return 0

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def score(self, rows: Sequence[Sequence[int]], tree: LabelTree) -> list[list[float]]:
        """For each row, the log-probability of each of the tree's edges."""
        scores = []
        for row in rows:
            after: dict[tuple[int, ...], Any] = {}
            for leaf in _leaves(tree):
                tokens = torch.tensor([[*row, *leaf]], device=self.model.device)
                logits = self.model(tokens, logits_to_keep=len(leaf) + 1, use_cache=False).logits
                logprobs = logits[0, -len(leaf) - 1 :].float().log_softmax(-1)
                after |= {leaf[:length]: logprobs[length] for length in range(len(leaf) + 1)}
            paths = (() if node == ROOT else tree.paths[node] for node, _ in tree.edges)
            scores.append([after[p][t].item() for p, (_, t) in zip(paths, tree.edges, strict=True)])
        return scores


class PackedScorer:
    shares_prefix = True

    def __init__(self, model: Any) -> None:
        self.model = model
        self._prefix: list[int] = []
        # Without the model's settings, a layer with a sliding window keeps every key too.
        self._cache = DynamicCache()
        settings = model.config.get_text_config()
        self._layer_types = set(getattr(settings, "layer_types", None) or ())
        self._window = getattr(settings, "sliding_window", None)

    @property
    def knows_layers(self) -> bool:
        return self._layer_types <= {"full_attention", "sliding_attention"}

    def tokens_for(self, row: Sequence[int], tree: LabelTree) -> int:
        return len(row) + len(tree.paths)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def set_prefix(self, prefix: Sequence[int]) -> int:
        """Returns how many tokens that took. What the last prefix had is kept."""
        kept = shared_length([self._prefix, prefix])
        self._prefix = self._prefix[:kept]
        self._crop()
        for start in range(kept, len(prefix), _PREFIX_STEP):
            part = list(prefix[start : start + _PREFIX_STEP])
            sees = torch.ones(len(part), len(part), dtype=torch.bool).tril()
            self._forward(part, [*range(len(part))], sees, [len(part) - 1])
            self._prefix += part
        return len(prefix) - kept

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def score(self, rows: Sequence[Sequence[int]], tree: LabelTree) -> list[list[float]]:
        """`rows` follow the prefix. For each, the log-probability of each of the tree's edges."""
        tokens: list[int] = []
        positions: list[int] = []
        read, blocks = [], []
        nodes = list(dict.fromkeys(node for node, _ in tree.edges))
        ancestors = _ancestors(tree)
        for row in rows:
            # The root's place is that of the row's last token.
            read += [len(tokens) + len(row) + node for node in nodes]
            tokens += [*row, *(path[-1] for path in tree.paths)]
            positions += [*range(len(row)), *(len(row) + len(path) - 1 for path in tree.paths)]
            block = torch.ones(2 * [len(row) + len(tree.paths)], dtype=torch.bool).tril()
            block[len(row) :, len(row) :] = ancestors
            blocks.append(block)
        try:
            logits = self._forward(tokens, positions, torch.block_diag(*blocks), read)
        finally:
            self._crop()
        logprobs = logits.float().log_softmax(-1).view(len(rows), len(nodes), -1)
        places = {node: at for at, node in enumerate(nodes)}
        chosen = logprobs[:, [places[node] for node, _ in tree.edges], [t for _, t in tree.edges]]
        return list(chosen.tolist())

    def _forward(self, tokens: list[int], offsets: list[int], sees: Any, read: list[int]) -> Any:
        device, length = self.model.device, len(self._prefix)
        positions = torch.tensor(offsets) + length
        sees = torch.cat([torch.ones(len(tokens), length, dtype=torch.bool), sees], dim=1)
        mask = self._additive(sees)
        if self._window and self._layer_types != {"full_attention"}:
            distance = positions[:, None] - torch.cat([torch.arange(length), positions])
            sliding = self._additive(sees & (distance < self._window))
            by_type = {"full_attention": mask, "sliding_attention": sliding}
            mask = by_type if self._layer_types else sliding
        return self.model(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=positions[None].to(device),
            attention_mask=mask,
            cache=self._cache,
            use_cache=True,
            logits_to_keep=torch.tensor(read, device=device),
        ).logits[0]

    def _additive(self, sees: Any) -> Any:
        dtype = self.model.dtype
        mask = torch.zeros(sees.shape, dtype=dtype).masked_fill(~sees, torch.finfo(dtype).min)
        return mask[None, None].to(self.model.device)

    def _crop(self) -> None:
        if not self._prefix:
            self._cache = DynamicCache()
        for layer in self._cache.layers:
            if extra := layer.get_seq_length() - len(self._prefix):
                layer.crop(-extra)


def open_scorer(model: Any, tree: LabelTree) -> PackedScorer | PlainScorer:
    """The packed one, if it gives this model's plain scores on two made-up rows."""
    plain, packed = PlainScorer(model), PackedScorer(model)
    if not packed.knows_layers:
        return plain
    prefix, rows = [11, 12, 13], [[14, 15, 16, 17], [18, 19]]
    try:
        packed.set_prefix(prefix)
        found = torch.tensor(packed.score(rows, tree)[-1])
    except Exception:  # An architecture that takes no such mask or cache fails in its own way.
        return plain
    expected = torch.tensor(plain.score([prefix + rows[-1]], tree)[0])
    tolerance = 2e-3 if model.dtype == torch.float32 else 0.5
    return packed if torch.allclose(found, expected, atol=tolerance) else plain


def _leaves(tree: LabelTree) -> list[tuple[int, ...]]:
    inner = {path[:-1] for path in tree.paths}
    return [path for path in tree.paths if path not in inner] or [()]


def _ancestors(tree: LabelTree) -> Any:
    """Whether each node sees each other: itself, and those on the path to it."""
    sees = torch.eye(len(tree.paths), dtype=torch.bool)
    for node in range(len(tree.paths)):
        if (parent := tree.parent(node)) != ROOT:
            sees[node] |= sees[parent]
    return sees
