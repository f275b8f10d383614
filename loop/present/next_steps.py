"""The commands that a result points to, as a user would type them."""

import shlex
from pathlib import Path

FIRST_SHEET_ROWS = 200


def settle_command(log: Path | str) -> str:
    quoted = shlex.quote(str(log))
    return f"loop settle {quoted} --pile UNLABELLED.csv --rows {FIRST_SHEET_ROWS} --out sheet.csv"


def settle_sentence(log: Path | str) -> str:
    return f"To settle this with few new labels: {settle_command(log)}"


def rerun_command(log: Path | str) -> str:
    return f"loop rerun {shlex.quote(str(log))}"
