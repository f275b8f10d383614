"""The settings of a run that this program started, read from the log's first record."""

from dataclasses import dataclass

from loop.errors import LoopError
from loop.optimize.guards import Constraints
from loop.optimize.policies import POLICIES, Policy
from loop.runlog.records import Row, RunMetadata, Split


@dataclass(frozen=True)
class Plan:
    """A new run is driven by its logged settings too, so a resumed one cannot differ from it."""

    metadata: RunMetadata
    run_id: str
    proposer: str
    rows: dict[Split, list[Row]]
    axis: str
    labels: dict[str, list[str]]
    seed: int
    policy: Policy
    candidates: int
    attempts: int
    feedback_rows: int
    constraints: Constraints

    @classmethod
    def of(cls, m: RunMetadata) -> "Plan":
        if not (
            (m.run_id and m.proposer and m.rows and m.primary_axis and m.seed is not None)
            and (m.candidates and m.proposal_attempts and m.feedback_rows and m.max_prompt_chars)
            and (m.policy and m.policy in POLICIES)
        ):
            raise LoopError("only a log that `loop run` wrote can be resumed")
        return cls(
            metadata=m,
            run_id=m.run_id,
            proposer=m.proposer,
            rows=m.rows,
            axis=m.primary_axis,
            # The primary axis comes first, since a user's function may answer with a bare label.
            labels={name: m.axes[name].labels for name in (m.primary_axis, *m.axes)},
            seed=m.seed,
            policy=POLICIES[m.policy],
            candidates=m.candidates,
            attempts=m.proposal_attempts,
            feedback_rows=m.feedback_rows,
            constraints=Constraints.of(m.axes, m.max_prompt_chars),
        )

    @property
    def texts(self) -> list[str]:
        return [row.text for rows in self.rows.values() for row in rows]
