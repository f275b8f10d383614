"""`eval`, `quick-eval`, `score` and `compare`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from loop.cli.console import print_json, say, warn
from loop.cli.evals import ending, options
from loop.errors import LoopError

commands = typer.Typer()
# In `--models a b`, the parser leaves `b` over.
_TAKES_MODELS: dict[str, Any] = {
    "cls": options.EvalCommand,
    "context_settings": {"allow_extra_args": True},
}
_SCORE_EXITS = {"pass": ending.PASSED, "fail": ending.NOT_PASSED, "error": ending.INVALID}


@commands.command(
    "quick-eval", help="Run a file that holds a prompt, cases and assertions.", **_TAKES_MODELS
)
@commands.command("eval", help="Run a suite, and apply its thresholds.", **_TAKES_MODELS)
def evaluate(
    context: typer.Context,
    source: Annotated[str, typer.Argument(help="The suite or eval: its path, file name or id.")],
    adapter: options.Adapter = None,
    models: options.Models = None,
    output_dir: options.OutputDir = None,
    trials: Annotated[int | None, typer.Option(min=1, help="Trials of each case.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds that the adapter gets.")] = None,
    judge: options.Judge = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, help="Calls at once, with the builtin adapter.")
    ] = None,
    keep_requests: Annotated[
        bool, typer.Option("--keep-requests", help="Keep the builtin adapter's request bodies.")
    ] = False,
    as_json: options.AsJson = False,
    junit: options.Junit = None,
    markdown: options.Markdown = None,
) -> None:
    from loop.api import evals

    ending.exit_on_termination()
    run = evals.evaluate if context.info_name == "eval" else evals.quick_eval
    with ending.errors_as_text(as_json):
        result = run(
            source,
            adapter=adapter,
            models=_all_models(models, context.args),
            output_dir=output_dir,
            trials=trials,
            timeout=timeout,
            judge=judge,
            concurrency=concurrency,
            keep_requests=keep_requests,
            junit=junit,
            markdown=markdown,
            on_event=ending.print_notice,
        )
    ending.exit_with(result, as_json)


@commands.command(cls=options.EvalCommand)
def score(
    output: Annotated[Path, typer.Argument(help="A file that holds a model's output.")],
    assertions: Annotated[Path, typer.Argument(help="A JSON or YAML list of assertions.")],
    measurements: Annotated[
        Path | None, typer.Argument(help="A JSON file with `latency` in ms and `cost` in dollars.")
    ] = None,
    judge: options.Judge = None,
) -> None:
    """Score one output against assertions."""
    from loop.api import evals

    scores = evals.score(
        output, assertions, measurements, judge=judge, on_event=ending.print_notice
    )
    print(json.dumps(scores.rows))
    for error in scores.errors:
        warn(f"error: {error}")
    raise typer.Exit(_SCORE_EXITS[scores.status])


@commands.command(cls=options.EvalCommand)
def compare(
    folders: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...", help="Eval run folders. With --adapter or --models, one suite."
        ),
    ],
    adapter: options.Adapter = None,
    models: options.Models = None,
    output_dir: options.OutputDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Set eval runs side by side, or run a suite on each of several models."""
    from loop.api import evals

    if adapter is None and models is None and output_dir is None:
        compared = evals.compare(folders)
        if as_json:
            print_json(compared.to_dict()["entries"])
        else:
            say(str(compared))
        return
    ending.exit_on_termination()
    suite, *following = folders
    with ending.errors_as_json() as on_event:
        comparison = evals.compare_models(
            suite,
            adapter=adapter,
            models=_all_models(models, following),
            output_dir=output_dir,
            on_event=on_event,
        )
    ending.exit_with(comparison, as_json=True)


def _all_models(given: list[str] | None, following: list[str]) -> list[str]:
    if following and not given:
        raise LoopError(f"unexpected argument {following[0]}")
    return [*(given or []), *following]
