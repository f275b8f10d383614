"""What a run tells whoever is watching. This base class ignores it all."""

from pathlib import Path

from loop.optimize.forecast import Forecast
from loop.runlog.records import Iteration, RunMetadata


class Observer:
    def notice(self, text: str) -> None:
        pass

    def planned(self, metadata: RunMetadata, forecast: Forecast | None) -> None:
        pass

    def writing(self, log: Path) -> None:
        """From here on, the run can be resumed from this log."""

    def working(self, purpose: str, rows: int | None) -> None:
        pass

    def advance(self, rows: int) -> None:
        pass

    def scored(self, iteration: Iteration) -> None:
        pass
