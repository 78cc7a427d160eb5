"""Draws a plot with Matplotlib, as SVG that takes its colours and its font from the page."""

import io
import math
import re
import warnings
from collections import defaultdict
from typing import Any
from xml.etree import ElementTree

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from positions_pipeline.monitor.board.plots import Mark, Plot

# Matplotlib takes only literal colours. These placeholders are later replaced by CSS variables.
_COLOURS = {
    name: f"#00000{number}"
    for number, name in enumerate(("soft", "line", "band", "edge", "accent", "bad", "warn"), 1)
}
_MARKERS: dict[Mark, dict[str, Any]] = {
    Mark.USUAL: {"marker": "o", "ms": 4, "mew": 0, "color": _COLOURS["accent"]},
    Mark.BAD: {"marker": "x", "ms": 6.5, "mew": 2, "color": _COLOURS["bad"]},
    Mark.ACCEPTED: {"marker": "D", "ms": 6, "mew": 0, "color": _COLOURS["warn"]},
    Mark.PARTIAL: {"marker": "o", "ms": 7, "fillstyle": "left", "color": _COLOURS["warn"]},
    Mark.OFF_SCALE: {"marker": "^", "ms": 7, "mew": 0, "color": _COLOURS["bad"]},
    Mark.ABSENT: {"marker": "o", "ms": 6, "mew": 1.5, "mfc": "none", "color": _COLOURS["bad"]},
}
# In points, which the page shows at about one pixel each, on a phone too.
_WIDTH, _HEIGHT, _FONT_SIZE = 330, 180, 11
_LEFT, _RIGHT, _BOTTOM, _TOP = 60, 18, 24, 8
_DATES_NAMED, _LONGEST_LABEL = 5, 28
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a portfolio's name may hold dollar signs
    "font.size": _FONT_SIZE,
    "text.color": _COLOURS["soft"],
    "axes.labelcolor": _COLOURS["soft"],
    "axes.edgecolor": _COLOURS["edge"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "grid.color": _COLOURS["line"],
    "xtick.color": _COLOURS["edge"],
    "xtick.labelcolor": _COLOURS["soft"],
    "ytick.labelcolor": _COLOURS["soft"],
    "ytick.left": False,
    "ytick.major.pad": 1,
}


def as_svg(plot: Plot) -> Markup:
    file = io.BytesIO()
    # The browser sets the text, so a letter that Matplotlib's own font lacks does no harm.
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        figure = Figure((_WIDTH / 72, _HEIGHT / 72))
        width, height = _WIDTH - _LEFT - _RIGHT, _HEIGHT - _BOTTOM - _TOP
        axes = figure.add_axes(
            (_LEFT / _WIDTH, _BOTTOM / _HEIGHT, width / _WIDTH, height / _HEIGHT)
        )
        _draw_values(axes, plot)
        _draw_axes(axes, plot)
        figure.savefig(file, format="svg", transparent=True)
    return _for_the_page(file.getvalue(), plot)


def _draw_values(axes: Axes, plot: Plot) -> None:
    place = {date: number for number, date in enumerate(plot.dates)}
    if plot.band:
        limits = [plot.band.get(date, (math.nan, math.nan)) for date in plot.dates for _ in "lr"]
        edges = [number + side for number in place.values() for side in (-0.5, 0.5)]
        lows, highs = zip(*limits, strict=True)
        axes.fill_between(edges, lows, highs, color=_COLOURS["band"], lw=0, zorder=0)
        for limit in (lows, highs):
            axes.plot(edges, limit, color=_COLOURS["edge"], lw=0.8)
    for date, (low, high) in plot.ranges.items():
        axes.vlines(place[date], low, high, color=_COLOURS["accent"], lw=2)
    if plot.zero_is:
        axes.axhline(0, color=_COLOURS["edge"], lw=1, ls="--")
    if plot.as_bars:
        days, values = [place[p.date] for p in plot.points], [p.value for p in plot.points]
        axes.bar(days, values, 0.7, color=_COLOURS["accent"])
        return
    for mark, style in _MARKERS.items():
        own = [point for point in plot.points if point.mark == mark]
        days, values = [place[point.date] for point in own], [point.value for point in own]
        if own and mark != Mark.ABSENT:
            axes.plot(days, values, ls="", clip_on=False, **style)
    for point in (point for point in plot.points if point.label):
        name = _printable(str(point.label))
        on_left = place[point.date] > len(place) / 2
        axes.annotate(
            name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…",
            (place[point.date], point.value),
            (-8 if on_left else 8, 0),
            textcoords="offset points",
            ha="right" if on_left else "left",
            va="center",
        )


def _draw_axes(axes: Axes, plot: Plot) -> None:
    last = len(plot.dates) - 1
    named = range(last, -1, -math.ceil(len(plot.dates) / _DATES_NAMED))
    axes.set_xticks(named, [f"{plot.dates[n].day} {plot.dates[n]:%b}" for n in named])
    weeks = [n for n in range(1, last + 1) if plot.dates[n].weekday() < plot.dates[n - 1].weekday()]
    axes.set_xticks(weeks, minor=True)
    axes.set_xlim(-0.5, last + 0.5)
    axes.margins(y=0.1)
    is_count = all(float(point.value).is_integer() for point in plot.points)
    low, high = axes.get_ylim()
    if plot.zero_is:  # the line stays in view, with room on both sides
        low, high = min(low, -high / 10), max(high, -low / 4)
    elif is_count and high - low < 2:
        low, high = low if plot.as_bars else low - 1, high + 1
    locator = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=is_count)
    ticks = {t: _figure(t, plot) for t in locator.tick_values(low, high) if low <= t <= high}
    if absent := [plot.dates.index(p.date) for p in plot.points if p.mark == Mark.ABSENT]:
        # Days with no value go on a separate, labelled line, so that they are not read as values.
        room = (high - low) / 7
        level = high + room if plot.zero_is else low - room
        ticks[level] = "not yet" if plot.zero_is else "none"
        axes.plot(absent, [level] * len(absent), ls="", clip_on=False, **_MARKERS[Mark.ABSENT])
        low, high = min(low, level - room / 2), max(high, level + room / 2)
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set_ylim(low, high)
    axes.grid(axis="y")
    axes.set_ylabel(plot.unit)
    axes.yaxis.set_label_coords((_FONT_SIZE - _LEFT) / (_WIDTH - _LEFT - _RIGHT), 0.5)


def _figure(value: float, plot: Plot) -> str:
    if plot.zero_is and not value:
        return plot.zero_is
    if plot.unit == "rows" and value < 0:
        return ""
    if abs(value) >= 1e6:
        return f"{value / 1e6:g}M"
    if abs(value) >= 1e4:
        return f"{value / 1e3:g}k"
    return f"{value:z,g}".replace("-", "−")


def _for_the_page(svg: bytes, plot: Plot) -> Markup:
    """Adapts Matplotlib's SVG for the status board: CSS colours, the page's font, and tooltips.

    The SVG is edited as an XML tree, so that no replacement can alter text that came from a feed.
    """
    root = ElementTree.fromstring(svg)
    variables = {colour: f"var(--{name})" for name, colour in _COLOURS.items()}
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: v for name, v in element.attrib.items()}
        if element.tag == "g":  # every plot gives its groups the same ids
            element.attrib.pop("id", None)
        if style := element.get("style"):
            style = re.sub(r"font-family: [^;]*;?", "", style)
            element.set("style", re.sub(r"#\w{6}", lambda c: variables.get(c[0], c[0]), style))
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
    _add_tooltips(root, plot)
    root.attrib = {
        "viewBox": root.attrib["viewBox"],
        "role": "img",
        "aria-label": f"{plot.title}, in {plot.unit}, by trading day",
    }
    return Markup(ElementTree.tostring(root, "unicode"))


def _add_tooltips(root: ElementTree.Element, plot: Plot) -> None:
    """Adds an invisible strip over each day of the plot, whose tooltip gives the day's values."""
    width, said = (_WIDTH - _LEFT - _RIGHT) / len(plot.dates), defaultdict(list)
    for point in plot.points:
        value = (
            "none" if point.mark == Mark.ABSENT else f"{round(point.value, 2):z,.10g} {plot.unit}"
        )
        said[point.date].append(_printable(point.said or value))
    for number, date in enumerate(plot.dates):
        box = {
            "x": _LEFT + number * width,
            "y": _TOP,
            "width": width,
            "height": _HEIGHT - _BOTTOM - _TOP,
        }
        strip = ElementTree.SubElement(root, "rect", {k: f"{v:.1f}" for k, v in box.items()})
        strip.set("class", "day")
        ElementTree.SubElement(strip, "title").text = "\n".join([f"{date:%a} {date}", *said[date]])


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))
