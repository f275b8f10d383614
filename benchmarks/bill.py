"""A model of the bill for a published Claude run's three prompts. It calls nothing."""

import os
import sys

from benchmarks.process import public_data
from loop.inference.template import RequestTemplate
from loop.models.budget import CHARS_PER_TOKEN, likely_input_tokens
from loop.models.prices import cost_of, price_of
from loop.models.resolution import resolve_model
from loop.runlog.reader import read_log
from loop.runlog.records import Item
from loop.runlog.setup import Usage
from loop.task.loading import Task, load_task

DEFAULT_CLAUDE = resolve_model("anthropic").name
# Claude Sonnet 4.6 leaves a shorter prefix uncached.
CACHE_MINIMUM = 1024
ANSWER_TOKENS = 20


def usages(prompt: str, task: Task) -> tuple[Usage, Usage]:
    """Without the prompt cache, and with the first call writing it for all the others."""
    items = [Item.of(row) for rows in task.rows.values() for row in rows]
    template = RequestTemplate(task.setup)
    tokens = sum(likely_input_tokens(template.request(prompt, item)) for item in items)
    plain = Usage(calls=len(items), input_tokens=tokens, output_tokens=ANSWER_TOKENS * len(items))
    prefix = len(prompt) // CHARS_PER_TOKEN
    if prefix < CACHE_MINIMUM:
        return plain, plain
    return plain, plain + Usage(
        input_tokens=-prefix * len(items),
        cache_write_tokens=prefix,
        cache_read_tokens=prefix * (len(items) - 1),
    )


def main() -> None:
    log = public_data() / "logs" / "claude_run.jsonl"
    if not log.is_file():
        sys.exit("This needs logs/claude_run.jsonl under LOOP_DATA_DIR; see docs/benchmarks.md.")
    os.environ["LOOP_DATA_DIR"] = str(public_data())
    task, price = load_task("defense-news-public", 42), price_of(DEFAULT_CLAUDE)
    print(f"A model of the bill on {DEFAULT_CLAUDE}, not a measurement")
    print("characters  rows    plain   cached  batched     both")
    for step in read_log(log).iterations:
        plain, cached = usages(step.prompt, task)
        costs = [cost_of(u, price, batched=b) for b in (False, True) for u in (plain, cached)]
        print(f"{len(step.prompt):>10,}  {plain.calls:>4}", *(f"{f'${c:.2f}':>8}" for c in costs))


if __name__ == "__main__":
    main()
