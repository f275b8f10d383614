"""`baseline`, `gate` and `ci-gate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from loop.cli.console import say
from loop.cli.evals import ending, options
from loop.errors import LoopError

commands = typer.Typer()


@commands.command(cls=options.EvalCommand)
def baseline(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[SUITE] NAME RUN", help="The new name, and a passing run's folder."
        ),
    ],
    adapter: options.Approved = None,
) -> None:
    """Keep a passing run as a baseline, under a name that cannot change."""
    from loop.api import evals

    if len(words) not in (2, 3) or not Path(words[-1]).is_dir():
        raise LoopError("give a name and then a run's folder: loop baseline [SUITE] NAME RUN")
    *suite, name, folder = words
    say(str(evals.baseline(name, folder, suite=suite[0] if suite else None, adapter=adapter)))


@commands.command(cls=options.EvalCommand)
def gate(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="An eval run's folder.")],
    baseline: options.BaselineName = None,
    policy: options.PolicyName = None,
    adapter: options.Approved = None,
    shared_cases: options.SharedCases = False,
    as_json: options.AsJson = False,
    junit: options.Junit = None,
    markdown: options.Markdown = None,
) -> None:
    """Recompute a stored eval run's verdict, and compare it with a baseline."""
    from loop.api import evals

    with ending.errors_as_text(as_json):
        result = evals.gate(
            folder,
            baseline=baseline,
            policy=policy,
            adapter=adapter,
            shared_cases=shared_cases,
            junit=junit,
            markdown=markdown,
            on_event=ending.print_notice,
        )
    ending.exit_with(result, as_json)


# The protocol gives this command the usual exit code of 2 for bad usage.
@commands.command("ci-gate")
def ci_gate(
    suite: Annotated[str, typer.Argument(help="The suite or eval: its path, file name or id.")],
    adapter: Annotated[str, typer.Option(help=options.ADAPTER_HELP)],
    revision: Annotated[
        str, typer.Option(metavar="SHA", help="The full hash of the commit under test.")
    ],
    mode: Annotated[
        Literal["execute", "evidence"],
        typer.Option(help="Run the suite into --run-dir, or check the run that is there."),
    ],
    run_dir: Annotated[Path, typer.Option(help="The run's folder.")],
    baseline: options.BaselineName = None,
    policy: options.PolicyName = None,
    shared_cases: options.SharedCases = False,
    _: Annotated[
        bool, typer.Option("--json", help="Has no effect: the output is always JSON.")
    ] = False,
    junit: options.Junit = None,
    markdown: options.Markdown = None,
) -> None:
    """Run the gate in CI, and check that the eval run belongs to this commit."""
    from loop.api import evals

    ending.exit_on_termination()
    with ending.errors_as_json() as on_event:
        result = evals.ci_gate(
            suite,
            adapter=adapter,
            revision=revision,
            mode=mode,
            run_dir=run_dir,
            baseline=baseline,
            policy=policy,
            shared_cases=shared_cases,
            junit=junit,
            markdown=markdown,
            on_event=on_event,
        )
    ending.exit_with(result, as_json=True)
