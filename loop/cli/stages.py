"""Every command by stage, with its module and its summary, so that `--help` imports none."""

FIRST_STEPS = [
    ("loop init tickets.csv --out tickets", "Make a task from your table."),
    ("loop run tickets --out runs/first.jsonl", "Improve its prompt."),
    ("loop report runs/first.jsonl", "See whether it got better."),
    ("loop-site build", "Publish the run as a web page."),
    ("loop recheck runs/first.jsonl", "Check later that it is as good."),
]
TERMS = (
    "A task's rows are split in three. The loop learns from its mistakes on A (train), picks the "
    "best prompt on B (validation), and reports the result on C (test)."
)

STAGES: dict[str, list[tuple[str, str | None, str]]] = {
    "Optimize: can the prompt be better?": [
        ("init", "task", "Make a task from a table of labelled texts."),
        ("check", "task", "Validate a task, show its splits and estimate a run's cost."),
        ("run", "run", "Revise the task's prompt until it stops improving, and log every step."),
        ("resume", "run", "Continue a run or a comparison that was interrupted."),
        ("ask", "run", "Print the request that a run with `--proposer agent` is waiting on."),
        ("tell", "run", "Give a waiting run a revised prompt to score."),
        (
            "import",
            "importing",
            "Give a GEPA or DSPy run a verdict on held-out rows, and a replay.",
        ),
    ],
    "Decide: is it better, and what do I ship?": [
        ("report", "report", "Say whether the prompt got better on held-out rows."),
        ("verify", "report", "Recompute every score and decision in a log."),
        ("rerun", "decide", "Check a sample of a log's answers against the model."),
        ("calibrate", "calibrate", "Correct a model's bias toward some labels, with no new call."),
        ("versus", "decide", "Compare two prompts, or two models, on the same labelled rows."),
        ("settle", "decide", "Settle an unclear result by labelling a few new rows."),
        ("export", "report", "Print the winning prompt, its request, or a module that sends it."),
        ("classify", "task", "Classify a few texts from the command line."),
        ("label", "decide", "Label a table of any length with a run's winning prompt."),
    ],
    "Show: will a skeptic believe it?": [
        ("loop-site build", None, "Publish logs and eval runs as pages."),
        ("loop-site serve", None, "Preview them on this machine."),
    ],
    "Guard: does it stay good?": [
        ("recheck", "decide", "Score a run's best prompt again, and fail if it got worse."),
        ("scaffold", "evals", "Write a starter promptops/ tree that runs with no key."),
        ("validate", "evals", "Check a promptops/ tree without running anything."),
        ("eval", "evals", "Run a suite, and apply its thresholds."),
        ("quick-eval", "evals", "Run a file that holds a prompt, cases and assertions."),
        ("score", "evals", "Score one output against assertions."),
        ("baseline", "evals", "Keep a passing run as a baseline."),
        ("gate", "evals", "Compare a stored eval run with its thresholds and a baseline."),
        ("ci-gate", "evals", "Run the gate in CI, for one commit."),
        ("compare", "evals", "Set eval runs side by side, or run a suite on several models."),
        ("digest", "evals", "Print the digest of a file's content."),
        ("audit", "code_audit", "Find the prompts in a code base that nothing versions or tests."),
        ("resolve", "pins", "Print the version of a prompt that an application would get."),
        ("package", "pins", "Put prompts in one file, which can be pinned by its digest."),
        ("request-log", "request_log", "Keep the requests that a program sends to a provider."),
        ("mcp", "agents", "Serve a workspace to a coding agent, over the Model Context Protocol."),
        ("agent", "agents", "Set a project up for Claude Code and Codex."),
    ],
}
MODULES = {name: module for stage in STAGES.values() for name, module, _ in stage if module}
