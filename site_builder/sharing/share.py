"""What the card and the compact view show. It comes from a page's view, so it is as private."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from loop.metrics.intervals import PairedChange
from site_builder.charts.chart import Chart, Scale, Timeline
from site_builder.charts.picture import Picture


@dataclass(frozen=True)
class Share:
    task: str
    headline: str
    status: str
    about: str = ""
    """What is classified, or compared."""
    figure: tuple[str, str] | None = None
    """The score before and after."""
    facts: Mapping[str, str] = field(default_factory=dict)
    chart: Chart | None = None
    interval: tuple[PairedChange, Scale] | None = None
    """For a page that has no curve."""
    picture: Picture | None = None
    blobs: Mapping[str, str] = field(default_factory=dict)

    @property
    def timeline(self) -> Timeline | None:
        """Of a run that has edits to step through."""
        return self.chart.timeline if self.chart and self.chart.timeline.last else None
