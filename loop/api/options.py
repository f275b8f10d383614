"""What a front end needs to offer the API's arguments: their names, defaults and choices."""

from loop.decide.rerun import DEFAULT_ROWS
from loop.inference.limits import CallLimits
from loop.metrics.measures import MEASURES
from loop.models.resolution import model_choices
from loop.optimize.settings import Changeable, Settings
from loop.present.next_steps import FIRST_SHEET_ROWS
from loop.task.spec import DEFAULT_TASK

__all__ = [
    "DEFAULT_ROWS",
    "DEFAULT_TASK",
    "FIRST_SHEET_ROWS",
    "MEASURES",
    "CallLimits",
    "Changeable",
    "Settings",
    "model_choices",
]
