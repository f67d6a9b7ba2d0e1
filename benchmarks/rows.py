"""A measured figure beside its target."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    measure: str
    measured: str
    target: str
    is_met: bool | None  # None when it could not be measured
    is_required: bool = True  # a missed aim is shown, and does not fail the run


def ratio_row(measure: str, larger: float, smaller: float, at_most: float, unit: str = "s") -> Row:
    ratio = larger / smaller
    return Row(
        measure, f"{ratio:.2f}× ({larger:.3g} against {smaller:.3g} {unit})", f"≤ {at_most:g}×", ratio <= at_most
    )


def interleaved(rounds: int, *subjects: Callable[[], float]) -> list[list[float]]:
    """Each subject's figures, taken in turns so that a change in the machine's load hits all alike."""
    for subject in subjects:
        subject()  # to warm up
    taken = [[subject() for subject in subjects] for _ in range(rounds)]
    return [list(figures) for figures in zip(*taken, strict=True)]
