"""`hf:` against whole-prompt scoring, on the category of the default task's rows.

The other side follows lm-evaluation-harness: it sums the log-probabilities of each label after the
whole prompt, in padded batches, and labels that differ only in their last token share a pass.
Takes a model's name and a number of rows.
"""

import os
import sys
import tempfile
import time
from typing import Any

import torch

from loop.inference.classifier import Predictor
from loop.inference.session import Session
from loop.inference.template import RequestTemplate
from loop.models.model import LanguageModel
from loop.models.providers.hf.label_tree import Chat
from loop.models.providers.hf.loading import Checkpoint
from loop.models.resolution import resolve_model
from loop.runlog.records import Item
from loop.runlog.setup import ClassifierSetup
from loop.task.loading import load_task

LEAST_RATIO, LEAST_AGREEMENT, BATCH = 8, 0.98, 4


@torch.inference_mode()  # type: ignore[untyped-decorator]
def whole_prompt_scores(model: Any, requests: list[tuple[list[int], list[int]]]) -> list[float]:
    """Each request is a context and a continuation."""
    inputs = sorted({(*context, *label[:-1]) for context, label in requests}, key=len, reverse=True)
    longest, endings = max(len(label) for _, label in requests), {}
    for start in range(0, len(inputs), BATCH):
        batch = inputs[start : start + BATCH]
        padded = [[*tokens, *[0] * (len(batch[0]) - len(tokens))] for tokens in batch]
        logprobs = model(torch.tensor(padded, device=model.device)).logits.log_softmax(-1)
        for tokens, own in zip(batch, logprobs, strict=True):
            endings[tokens] = own[len(tokens) - longest : len(tokens)].clone()
    return [
        endings[(*context, *label[:-1])][range(-len(label), 0), label].sum().item()
        for context, label in requests
    ]


def main(name: str, rows: int) -> bool:
    task, model = load_task("defense-news", 42), resolve_model(f"hf:{name}")
    assert isinstance(model, LanguageModel)
    axis = task.setup.open_primary_axis()
    setup = ClassifierSetup(axes={axis.name: task.setup.axes[axis.name]})
    predictor = Predictor(model, RequestTemplate(setup), task.prompt)
    items, checkpoint = [*map(Item.of, task.rows["A"][:rows])], Checkpoint(name)
    weights, chat = checkpoint.model, Chat(checkpoint.tokenizer)
    with Session() as session:
        client = session.client(model)
        started = time.process_time()
        ours = [each.label for each in session.predict(predictor, items)]
        our_time, started = time.process_time() - started, time.process_time()
        contexts = [chat.tokens(client.body(predictor.request(x))["messages"]) for x in items]
    back, labels = chat.continuations([f'{{"{axis.name}": "{label}' for label in axis.labels])
    requests = [(tokens[: len(tokens) - back], label) for tokens in contexts for label in labels]
    scores = torch.tensor(whole_prompt_scores(weights, requests)).view(len(items), -1)
    ratio = (time.process_time() - started) / our_time
    agreed = sum(x == axis.labels[at] for x, at in zip(ours, scores.argmax(1), strict=True))
    print(f"{name}: {our_time / len(items):.2f} s of processor time a row, with the prefix")
    print(f"{ratio:.1f} times the rows per second, and the same answer on {agreed} of {len(items)}")
    return ratio >= LEAST_RATIO and agreed >= LEAST_AGREEMENT * len(items)


if __name__ == "__main__":
    given = dict(enumerate(sys.argv[1:]))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LOOP_CACHE_DIR"] = cache
        sys.exit(
            not main(given.get(0, "HuggingFaceTB/SmolLM2-135M-Instruct"), int(given.get(1, 20)))
        )
