"""A result's reasons as a few lines, which add up to its score as that is shown."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from streamrec.cli.output import DECIMALS, count, one_line

if TYPE_CHECKING:
    from streamrec.results import Reason

_TEXT_WIDTH = 160


def reason_lines(reasons: "Sequence[Reason]", total: float, most: int) -> list[str]:
    """The `most` weightiest parts, and one line for the rest."""
    ranked = sorted(reasons, key=lambda reason: -abs(reason.weight))
    parts = [(reason.weight, reason.text) for reason in ranked]
    if len(parts) > most + 1:
        rest = parts[most:]
        parts[most:] = [(sum(weight for weight, _ in rest), count(len(rest), "smaller part"))]
    if not parts:
        return []
    decimals, largest = DECIMALS, abs(ranked[0].weight)
    if largest and not round(largest, decimals):
        decimals = 1 - math.floor(math.log10(largest))  # or else every part would show as zero
    parts[1:] = [(weight, text) for weight, text in parts[1:] if round(weight, decimals)]
    weights = [round(weight, decimals) for weight, _ in parts]
    weights[0] += round(total, decimals) - sum(weights)
    numbers = [f"{weight:+z.{decimals}f}" for weight in weights]
    width = max(map(len, numbers))
    return [
        f"{number:>{width}}  {one_line(text, _TEXT_WIDTH)}"
        for number, (_, text) in zip(numbers, parts, strict=True)
    ]
