"""For type checkers, which cannot follow the lazy imports of `__init__.py`."""

from loop.agents.install import AgentSetup
from loop.agents.install import install as agent_install
from loop.agents.install import uninstall as agent_uninstall
from loop.code_audit.scan import AuditResult, audit
from loop.comparisons.recheck import recheck
from loop.comparisons.rerun import RerunResult, rerun
from loop.comparisons.settle import settle
from loop.comparisons.settle_result import SettleResult
from loop.comparisons.versus import versus
from loop.comparisons.versus_result import VersusResult
from loop.errors import LoopError
from loop.evals.gate_commands import SavedBaseline, SideBySide, baseline, ci_gate, compare, gate
from loop.evals.results import EvalResult, ModelComparison
from loop.evals.run_commands import AssertionScores, compare_models, evaluate, quick_eval, score
from loop.evals.scaffolding import Scaffolded, scaffold
from loop.evals.validation import Digest, Validation, digest, validate
from loop.events import Cancelled, Event
from loop.importing.measuring import import_run
from loop.importing.recorder import GepaRecorder
from loop.inference.template import Prediction
from loop.optimize.commands import ask, resume, run, tell
from loop.optimize.preview import Preview, check
from loop.optimize.status import RunStatus, TrimResult
from loop.optimize.trimming import trim
from loop.pins.packages import PackageResult, package
from loop.pins.resolver import ResolvedPrompt, resolve
from loop.reports.kinds import report, verify
from loop.reports.summary import Report
from loop.reports.verification import Verification
from loop.request_log.commands import ExportedPiles, LoggedRequest, LoggerStatus, Pruned, Routed
from loop.request_log.commands import configure as request_log_configure
from loop.request_log.commands import disable as request_log_disable
from loop.request_log.commands import export as request_log_export
from loop.request_log.commands import install as request_log_install
from loop.request_log.commands import list_requests as request_log_list_requests
from loop.request_log.commands import prune as request_log_prune
from loop.request_log.commands import run as request_log_run
from loop.request_log.commands import serve as request_log_serve
from loop.request_log.commands import show as request_log_show
from loop.request_log.commands import start as request_log_start
from loop.request_log.commands import status as request_log_status
from loop.request_log.commands import stop as request_log_stop
from loop.runlog.writer import LogWriter
from loop.ship.calibrate import CalibrationResult, calibrate
from loop.ship.export import export
from loop.ship.label import LabelledPile, classify, label
from loop.ship.python_module import ExportedClassifier
from loop.task.init import init

__all__ = [
    "AgentSetup",
    "AssertionScores",
    "AuditResult",
    "CalibrationResult",
    "Cancelled",
    "Digest",
    "EvalResult",
    "Event",
    "ExportedClassifier",
    "ExportedPiles",
    "GepaRecorder",
    "LabelledPile",
    "LogWriter",
    "LoggedRequest",
    "LoggerStatus",
    "LoopError",
    "ModelComparison",
    "PackageResult",
    "Prediction",
    "Preview",
    "Pruned",
    "Report",
    "RerunResult",
    "ResolvedPrompt",
    "Routed",
    "RunStatus",
    "SavedBaseline",
    "Scaffolded",
    "SettleResult",
    "SideBySide",
    "TrimResult",
    "Validation",
    "Verification",
    "VersusResult",
    "agent_install",
    "agent_uninstall",
    "ask",
    "audit",
    "baseline",
    "calibrate",
    "check",
    "ci_gate",
    "classify",
    "compare",
    "compare_models",
    "digest",
    "evaluate",
    "export",
    "gate",
    "import_run",
    "init",
    "label",
    "package",
    "quick_eval",
    "recheck",
    "report",
    "request_log_configure",
    "request_log_disable",
    "request_log_export",
    "request_log_install",
    "request_log_list_requests",
    "request_log_prune",
    "request_log_run",
    "request_log_serve",
    "request_log_show",
    "request_log_start",
    "request_log_status",
    "request_log_stop",
    "rerun",
    "resolve",
    "resume",
    "run",
    "scaffold",
    "score",
    "settle",
    "tell",
    "trim",
    "validate",
    "verify",
    "versus",
]
