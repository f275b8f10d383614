"""Runs long work one piece at a time, on a thread, with a record that outlives the server."""

import re
import threading
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from loop.agents.mcp.allowance import Allowance, Refusal, Spent, Workspace, as_refusal, metered
from loop.events import Event
from loop.outputs import ANYTHING, write_file
from loop.waiting import waiting_runs

Status = Literal["queued", "running", "waiting", "completed", "failed", "cancelled"]
_STOPPING_SECONDS = 30
_QUEUED: dict[str, Any] = {"status": "queued", "stage": "queued", "result": {}, "ended_at": None}


class Job(BaseModel):
    """One piece of long work. Its kind may add fields of its own, such as `suite_id`."""

    model_config = {"extra": "allow"}

    run_id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    workspace_id: str
    kind: Literal["evaluation", "optimization", "versus"]
    status: Status = "queued"
    stage: str = "queued"
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    ended_at: datetime | None = None
    log: str | None = None
    model: str | None = None
    proposer: str | None = None
    limits: dict[str, Any] = {}
    spent: Spent = Field(default_factory=Spent)
    progress: dict[str, int | None] | None = None
    result: dict[str, Any] = {}

    @property
    def is_active(self) -> bool:
        return self.status in ("queued", "running")

    @property
    def is_blind(self) -> bool:
        return self.proposer == "agent"

    def to_dict(self) -> dict[str, Any]:
        elapsed = (self.ended_at or datetime.now(UTC)) - self.created_at
        fields = self.model_dump(mode="json", exclude={"result"}, exclude_none=True)
        return fields | self.result | {"elapsed_seconds": round(elapsed.total_seconds(), 3)}

    def hear(self, event: Event) -> None:
        """Keeps the stage and the count, but no score or notice, which may speak of B or C."""
        if event.kind == "working":
            self.stage, self.progress = event.message, {"done": 0, "total": event.data["total"]}
        elif event.kind == "progress" and self.progress:
            done = (self.progress["done"] or 0) + event.data["steps"]
            self.progress = self.progress | {"done": done}


Work = Callable[..., dict[str, Any]]
"""Work takes `on_event` and `cancel`, and returns a result, with a `status` unless completed."""


class Jobs:
    def __init__(self, workspace: Workspace, allowance: Allowance) -> None:
        self._workspace, self._allowance = workspace, allowance
        self._changed = threading.Condition()
        self._cancel = threading.Event()
        self._is_closing = False
        self._jobs: dict[str, Job] = {}
        for file in workspace.records.glob("*.json"):
            if re.fullmatch(r"[0-9a-f]{32}", file.stem) and not file.is_symlink():
                self._recover(file.stem, file.read_bytes())

    def get(self, run_id: str, wait_seconds: float = 0) -> Job:
        if run_id not in self._jobs:
            raise Refusal("run_not_found")
        job = self._jobs[run_id]
        with self._changed:
            self._changed.wait_for(lambda: not job.is_active, wait_seconds)
            return job.model_copy()

    def start(self, job: Job, prepare: Callable[[Job], Work]) -> dict[str, Any]:
        """Starts a job. `prepare` runs once it is sure of its turn, so the limits it reads hold."""
        with self._changed:
            if any(other.is_active for other in self._jobs.values()):
                raise Refusal("workspace_busy")
            job = self._jobs.get(job.run_id, job)
            work = prepare(job)
            job = job.model_copy(update=_QUEUED)
            self._save(job)
            self._jobs[job.run_id], self._cancel = job, threading.Event()
            answer = job.to_dict()
            threading.Thread(target=self._run, args=[job, work, self._cancel], daemon=True).start()
            return answer

    def cancel(self, run_id: str) -> Job:
        with self._changed:
            job = self._jobs[self.get(run_id).run_id]
            if job.is_active:
                self._cancel.set()
            elif job.status == "waiting" or (job.is_blind and job.status == "failed"):
                self._end(job, Refusal("cancelled").to_dict() | {"status": "cancelled"})
        return self.get(run_id, wait_seconds=2)

    def close(self) -> None:
        with self._changed:
            self._is_closing = True
            self._cancel.set()
            jobs = self._jobs.values()
            self._changed.wait_for(lambda: not any(j.is_active for j in jobs), _STOPPING_SECONDS)

    def require_no_blind_run(self) -> None:
        """Refuses while a run waits, since any table, log or eval may hold its withheld rows."""
        blind = [job for job in [*self._jobs.values()] if job.is_blind]
        root = self._workspace.root
        abandoned = {root / str(job.log) for job in blind if job.status == "cancelled"}
        waiting = {run.log: run for run in waiting_runs(root) if run.log not in abandoned}
        for job in blind:
            if job.is_active or (job.status != "completed" and root / str(job.log) in waiting):
                raise Refusal("run_waiting", f"finish or cancel the run {job.run_id} first")
        for log, run in waiting.items():
            if any(file.is_relative_to(root) for file in (log, *run.data_files)):
                raise Refusal("run_waiting", f"finish the run {log} with `loop tell` first")

    def _run(self, job: Job, work: Work, cancel: threading.Event) -> None:
        def charge(tokens: int, dollars: float) -> None:
            job.spent.add(tokens, dollars)
            self._allowance.spent.add(tokens, dollars)

        job.status, job.stage = "running", "starting"
        try:
            with metered(charge):
                result = work(on_event=job.hear, cancel=cancel)
        except Exception as error:
            result = as_refusal(error).to_dict()
        with self._changed:
            ended_anyway = result.get("status", "completed") == "completed"
            if cancel.is_set() and not ended_anyway and self._is_closing:
                result = Refusal("server_interrupted").to_dict()
            elif cancel.is_set() and not ended_anyway:
                result = Refusal("cancelled").to_dict() | {"status": "cancelled"}
            self._end(job, result)

    def _end(self, job: Job, result: dict[str, Any]) -> None:
        job.stage = status = result.pop("status", "completed")
        job.result, job.progress = result, None
        job.ended_at = None if status == "waiting" else datetime.now(UTC)
        job.status = status
        self._changed.notify_all()
        self._save(job)

    def _recover(self, run_id: str, record: bytes) -> None:
        try:
            job = Job.model_validate_json(record)
        except ValidationError:
            return
        if job.run_id == run_id:
            self._jobs[run_id] = job
            if job.is_active:
                with self._changed:
                    self._end(job, Refusal("server_interrupted").to_dict())

    def _save(self, job: Job) -> None:
        file = self._workspace.path(self._workspace.records / f"{job.run_id}.json")
        write_file(file, job.model_dump_json(indent=2, exclude_none=True), replaces=ANYTHING)
