"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from loop.optimize.settings import LOCAL_SEARCH, PAID_SEARCH, Settings

DEFAULTS = Settings()

Task = Annotated[
    str, typer.Argument(metavar="TASK", help="A folder with a task.toml, or a bundled task.")
]
Log = Annotated[Path, typer.Argument(metavar="LOG", help="A run log.", show_default=False)]
Model = Annotated[
    str, typer.Option(metavar="M", help="local, local:words, anthropic, anthropic:ID or openai:ID.")
]
Proposer = Annotated[
    str | None, typer.Option(metavar="M", help="The model that edits the prompt. Default: --model.")
]
Seed = Annotated[int, typer.Option(metavar="N", help="Fixes the splits and every draw.")]
MaxIterations = Annotated[
    int | None, typer.Option(metavar="N", help="The most iterations after the baseline.")
]
TokenBudget = Annotated[
    int | None, typer.Option(metavar="N", help="A hard cap on the whole run's paid tokens.")
]
CostBudget = Annotated[
    float | None, typer.Option(metavar="USD", help="A hard cap on the whole run's cost.")
]
Concurrency = Annotated[int | None, typer.Option(metavar="N", help="The most calls at once.")]
Retries = Annotated[int, typer.Option(metavar="N", help="Retries of a call before the run pauses.")]
Batch = Annotated[bool, typer.Option("--batch", help="Classify by Message Batches, at half price.")]
Policy = Annotated[
    Literal["last", "best", "pareto"] | None,
    typer.Option(
        help=f"Which prompt each edit builds on. Default: {LOCAL_SEARCH.policy} on local models, "
        f"{PAID_SEARCH.policy} on others."
    ),
]
Candidates = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        help=f"Proposals raced in each iteration. Default: {LOCAL_SEARCH.candidates} on local "
        f"models, {PAID_SEARCH.candidates} on others.",
    ),
]
MaxPromptChars = Annotated[
    int | None,
    typer.Option(metavar="N", help="The length cap. Its default grows with the number of labels."),
]
