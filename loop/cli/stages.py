"""Every command by stage, with its module and its summary, so that `--help` imports none."""

STAGES: dict[str, list[tuple[str, str | None, str]]] = {
    "Optimize: can the prompt be better?": [
        ("init", "task", "Make a task from a table of labelled texts."),
        ("check", "task", "Validate a task, show its splits and forecast a run."),
        ("run", "run", "Revise the task's prompt until it stops improving, and log every step."),
        ("resume", "run", "Continue a run or a comparison that was cut short."),
        ("ask", "run", "Print the request that a run with `--proposer agent` is waiting on."),
        ("tell", "run", "Score a proposal for a waiting run, then ask again or finish."),
        (
            "import",
            "importing",
            "Give a GEPA or DSPy run a verdict on held-out rows, and a replay.",
        ),
    ],
    "Decide: is it better, and what do I ship?": [
        ("report", "report", "Say whether the prompt got better on held-out rows."),
        ("verify", "report", "Recompute a log from its own rows and answers."),
        ("rerun", "decide", "Ask the model again about a sample of a log's rows."),
        ("calibrate", "calibrate", "Fit a better decision rule to a run's probabilities."),
        ("versus", "decide", "Compare two prompts, or two models, on the same labelled rows."),
        ("settle", "decide", "Settle an open verdict with as few new labels as possible."),
        ("export", "report", "Print the winning prompt, its request, or a module that sends it."),
        ("classify", "task", "Label texts on every axis of a task."),
        ("label", "decide", "Label a table of any length with a run's winning prompt."),
    ],
    "Show: will a skeptic believe it?": [
        ("loop-site build", None, "Publish logs and eval runs as pages."),
        ("loop-site serve", None, "Preview them on this machine."),
    ],
    "Guard: does it stay good?": [
        ("recheck", "decide", "Ask the model afresh whether a run's winner is still as good."),
        ("scaffold", "evals", "Write a starter promptops/ tree that runs with no key."),
        ("validate", "evals", "Check a promptops/ tree without running anything."),
        ("eval", "evals", "Run a suite, and apply its thresholds."),
        ("quick-eval", "evals", "Run a file that holds a prompt, cases and assertions."),
        ("score", "evals", "Score one output against assertions."),
        ("baseline", "evals", "Keep a passing run as a baseline."),
        ("gate", "evals", "Recompute a stored run's verdict, and hold it against a baseline."),
        ("ci-gate", "evals", "Gate a commit, on a run of that commit, suite, adapter and inputs."),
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
