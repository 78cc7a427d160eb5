"""What the status board and the reports' pages share: their templates, and a chart's axis."""

import math
from collections.abc import Sequence

import jinja2


def templates_of(package: str) -> jinja2.Environment:
    """Returns the templates in the package's `page` folder. They escape every value they print."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def round_ticks(values: Sequence[float], intervals: int, least_step: float) -> list[float]:
    """Returns evenly spaced round numbers that span the values, in about so many intervals."""
    least = max((max(values) - min(values)) / intervals, least_step)
    power = 10 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    first, last = math.floor(min(values) / step), math.ceil(max(values) / step)
    return [number * step for number in range(first, max(last, first + 1) + 1)]
