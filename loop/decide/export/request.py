"""The request that was measured, as the model was sent it."""

import json
from typing import Any

from loop.errors import LoopError
from loop.inference import logged
from loop.inference.session import Session
from loop.models.registry import split_name
from loop.runlog.reader import RunLog


def request_text(log: RunLog) -> str:
    return json.dumps(measured_request(log), ensure_ascii=False, indent=2) + "\n"


def measured_request(log: RunLog) -> dict[str, Any]:
    if split_name(log.metadata.model) is None or log.metadata.primary_axis is None:
        raise LoopError(
            f"this run sent no request that could be shipped: its classifier is "
            f"{log.metadata.model}. `loop export` gives the prompt, and `loop label` applies it. "
            "To tune a request, run the loop with the --model that you send it to"
        )
    if request := log.iterations[log.best].request:
        return request
    model = logged.run_model(log)
    logged.require_known_request(log, model)
    with Session() as session:
        return session.request_body(logged.of_iteration(log, log.best, model)) or {}
