"""For type checkers, which cannot follow the lazy imports of `__init__.py`."""

from loop.analysis.verification import Verification
from loop.api.agents import AgentSetup
from loop.api.agents import install as agent_install
from loop.api.agents import uninstall as agent_uninstall
from loop.api.calibrating import CalibrationResult, calibrate
from loop.api.code_audit import AuditResult, audit
from loop.api.decide import label, rerun, settle, versus
from loop.api.evals.files import Digest, Scaffolded, Validation, digest, scaffold, validate
from loop.api.evals.gating import SavedBaseline, baseline, ci_gate, gate
from loop.api.evals.running import AssertionScores, compare_models, evaluate, quick_eval, score
from loop.api.evals.stored import SideBySide, compare
from loop.api.evals.verdicts import EvalResult, ModelComparison
from loop.api.exporting import export
from loop.api.importing import GepaRecorder, import_run
from loop.api.logs import report, verify
from loop.api.packages import PackageResult, package
from loop.api.pins import ResolvedPrompt, resolve
from loop.api.recheck import recheck
from loop.api.request_log import ExportedPiles, LoggedRequest, LoggerStatus, Pruned, Routed
from loop.api.request_log import configure as request_log_configure
from loop.api.request_log import disable as request_log_disable
from loop.api.request_log import export as request_log_export
from loop.api.request_log import install as request_log_install
from loop.api.request_log import list_requests as request_log_list_requests
from loop.api.request_log import prune as request_log_prune
from loop.api.request_log import run as request_log_run
from loop.api.request_log import serve as request_log_serve
from loop.api.request_log import show as request_log_show
from loop.api.request_log import start as request_log_start
from loop.api.request_log import status as request_log_status
from loop.api.request_log import stop as request_log_stop
from loop.api.runs import ask, resume, run, tell
from loop.api.tasks import check, classify, init
from loop.decide.label import LabelledPile
from loop.decide.rerun import RerunResult
from loop.errors import LoopError
from loop.events import Cancelled, Event
from loop.inference.exported import ExportedClassifier
from loop.inference.prediction import Prediction
from loop.optimize.preview import Preview
from loop.present.report import Report
from loop.present.settlement import SettleResult
from loop.present.status import RunStatus
from loop.present.versus import VersusResult
from loop.runlog.writer import LogWriter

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
    "validate",
    "verify",
    "versus",
]
