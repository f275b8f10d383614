"""The eval commands as functions.

`project` is the folder to work from, in place of the current one: promptops/ is looked for at or
above it, and relative paths start there.
"""

from loop.api.evals.calling import status_of
from loop.api.evals.files import (
    Digest,
    Scaffolded,
    SuiteList,
    Validation,
    digest,
    list_suites,
    scaffold,
    validate,
)
from loop.api.evals.gating import SavedBaseline, baseline, ci_gate, gate
from loop.api.evals.running import AssertionScores, compare_models, evaluate, quick_eval, score
from loop.api.evals.stored import (
    EvalDiff,
    SideBySide,
    StoredTrial,
    compare,
    diff_evals,
    read_eval,
    read_trial,
)
from loop.api.evals.verdicts import EvalResult, ModelComparison
from loop.guard.evals.running.preparation import NoAdapter
from loop.guard.evals.running.process import AdapterCrashed, AdapterTimedOut
from loop.guard.evals.running.runner import EvidenceRejected

__all__ = [
    "AdapterCrashed",
    "AdapterTimedOut",
    "AssertionScores",
    "Digest",
    "EvalDiff",
    "EvalResult",
    "EvidenceRejected",
    "ModelComparison",
    "NoAdapter",
    "SavedBaseline",
    "Scaffolded",
    "SideBySide",
    "StoredTrial",
    "SuiteList",
    "Validation",
    "baseline",
    "ci_gate",
    "compare",
    "compare_models",
    "diff_evals",
    "digest",
    "evaluate",
    "gate",
    "list_suites",
    "quick_eval",
    "read_eval",
    "read_trial",
    "scaffold",
    "score",
    "status_of",
    "validate",
]
