"""Distributions in little space: a job may take millions of turns."""

from gpuwho import kvlines


class Histogram:
    """Values are kept to two significant figures, and the maximum exactly."""

    def __init__(self) -> None:
        self.counts: dict[float, int] = {}
        self.maximum: float | None = None

    def add(self, value: float, count: int = 1) -> None:
        rounded = float(f"{value:.2g}")
        self.counts[rounded] = self.counts.get(rounded, 0) + count
        self.maximum = max(self.maximum or 0.0, value)

    def to_text(self) -> str | None:
        if self.maximum is None:
            return None
        return ",".join([f"{self.maximum:.3f}:0", *[f"{value:g}:{count}" for value, count in self.counts.items()]])

    def add_text(self, text: str) -> None:
        """Raises ValueError."""
        pairs = [[kvlines.number(part) for part in item.split(":", 1)] for item in kvlines.items(text)]
        maximum = max([self.maximum or 0.0, *[value for value, _ in pairs[:1]]]) if pairs else self.maximum
        for value, count in pairs[1:]:
            self.add(value, int(count))
        self.maximum = maximum

    def percentile(self, share: float) -> float | None:
        left = share * sum(self.counts.values())
        for value in sorted(self.counts):
            left -= self.counts[value]
            if left <= 0:
                return min(value, self.maximum or 0.0)
        return None
