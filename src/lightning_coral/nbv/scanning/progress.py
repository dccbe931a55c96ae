"""Whether a scan's latest views have added anything."""

from dataclasses import dataclass, field

_STALLS = {"room": (20, 0.01), "object": (4, 0.05)}  # so many views have added less than this share of the surface
_IN_PASSING = 0.2  # what a view counts for that was taken on the way to another


@dataclass
class Progress:
    """The surface that was covered after each view, and the number of views that count up to there."""

    covered: list[float] = field(default_factory=lambda: [0.0])
    views: list[float] = field(default_factory=lambda: [0.0])

    def add(self, covered: float, *, in_passing: bool) -> None:
        """Note one more view."""
        self.covered.append(covered)
        self.views.append(self.views[-1] + (_IN_PASSING if in_passing else 1))

    def stall(self, layout: str) -> str | None:
        """Why more views are not worth taking, if that is so."""
        count, share = _STALLS[layout]
        earlier = [
            area for area, views in zip(self.covered, self.views, strict=True) if views <= self.views[-1] - count
        ]
        if not earlier or self.covered[-1] - earlier[-1] > share * self.covered[-1]:
            return None
        if not self.covered[-1]:
            taken = len(self.views) - 1
            return f"None of {taken} views has shown a point in the volume. Check the sensor and the units."
        return f"All that is reachable seems scanned: the last {count} views added under {share:.0%} to the surface."
