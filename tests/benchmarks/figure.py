"""One measurement, the baselines taken beside it, and its target. Less is always better."""

from dataclasses import dataclass, field
from typing import Literal

UNITS_OF_TIME = [(1, "s"), (1e-3, "ms"), (1e-6, "µs")]


class Skipped(Exception):
    """This machine cannot run a row, and why."""


@dataclass(frozen=True)
class Target:
    """`faster`, `within` and `beyond` are a divisor, a factor and a margin on the best baseline."""

    kind: Literal["faster", "within", "beyond", "most"]
    number: float


@dataclass(frozen=True)
class Figure:
    work: str
    value: float
    unit: str = "s"
    baselines: dict[str, float] = field(default_factory=dict)
    target: Target | None = None

    @property
    def baseline(self) -> float:
        return min(self.baselines.values())

    @property
    def met(self) -> bool | None:
        match self.target:
            case Target("faster", times):
                return self.value * times <= self.baseline
            case Target("within", times):
                return self.value <= self.baseline * times
            case Target("beyond", margin):
                return self.value <= self.baseline + margin
            case Target("most", limit):
                return self.value <= limit
        return None

    def result_and_target(self) -> tuple[str, str]:
        """Both in the target's own terms."""
        match self.target:
            case Target("faster", times):
                least = "no slower" if times == 1 else f"at least {times:g} times"
                return f"{self.baseline / self.value:.1f} times as fast", least
            case Target("within", times):
                return f"{self.value / self.baseline:.2f} times as much", f"at most {times:g} times"
            case Target("beyond", margin):
                more = self.show(self.value - self.baseline)
                return f"{more} more", f"at most {self.show(margin)} more"
            case Target("most", limit):
                return "", f"at most {self.show(limit)}".strip() if limit else "none"
        is_timed = bool(self.baselines) and self.unit == "s"
        return f"{self.baseline / self.value:.2g} times as fast" if is_timed else "", ""

    def show(self, value: float) -> str:
        """Three digits of a value in this figure's unit."""
        size, unit = 1.0, self.unit
        if unit == "s":
            size, unit = next((it for it in UNITS_OF_TIME if abs(value) >= it[0]), (1e-6, "µs"))
        number = value / size
        return f"{number:,.0f} {unit}" if abs(number) >= 100 else f"{number:.3g} {unit}"
