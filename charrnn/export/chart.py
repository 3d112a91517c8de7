"""Loss curves as SVG, for the HTML report, for the page of a sweep and for a standalone figure.

Styles are plain attributes, which word processors understand and which a page's CSS can override.
"""

import html
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

Item = TypeVar("Item")
Points = Sequence[tuple[int, float]]  # Each point is a step and a loss.

# These are from the palette of Okabe and Ito, whose colors color-blind readers can tell apart.
_COLORS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777"
# Each marker is a path relative to its center: a circle, a square, a diamond and two triangles.
CIRCLE = "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0z"
_MARKERS = CIRCLE, "m-3-3h6v6h-6z", "m0-4l4 4-4 4-4-4z", "m0-4l4 7h-8z", "m0 4l4-7h-8z"
NUM_STYLES = math.lcm(len(_COLORS), len(_MARKERS))

_INK, _GRID = "#222222", "#e2e2e2"
_MAX_POINTS, _MAX_MARKERS = 600, 25
_DIVERGED_LOSS = math.log(0x110000)  # A uniform guess over all of Unicode has this loss.
_LEGEND_COLUMNS, _LEGEND_LINE_HEIGHT = 68, 19


@dataclass(frozen=True)
class Curve:
    points: Points
    color: str
    marker: str = ""
    label: str = ""
    is_light: bool = False


def loss_points(metrics: Iterable[Mapping[str, Any]], name: str) -> Points:
    """Return the points of "train_loss" or "val_loss" from the rows of metrics.jsonl."""
    return [(row["step"], row[name]) for row in metrics if name in row]


def run_style(index: int) -> tuple[str, str]:
    """Return a color and a marker. The markers tell runs apart in black and white too."""
    return _COLORS[index % len(_COLORS)], _MARKERS[index % len(_MARKERS)]


def subsample(items: Sequence[Item], max_items: int) -> Sequence[Item]:
    """Return evenly spaced items, including the first and the last."""
    if len(items) <= max_items:
        return items
    return [items[i * (len(items) - 1) // (max_items - 1)] for i in range(max_items)]


def escape(text: str) -> str:
    """Escape markup, and replace the characters that XML doesn't allow."""
    return html.escape(re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text))


class Chart:
    """Axes with curves, of which the first is on top. The default size is readable on a phone."""

    def __init__(
        self,
        curves: Sequence[Curve],
        *,
        width: int = 400,
        height: int = 290,
        include_loss: float | None = None,
    ) -> None:
        self.curves = curves
        self.width, self.height = width, height
        self.left, self.right, self.top, self.bottom = 62, width - 20, 10, height - 46
        self.last_step = max([1, *(step for curve in self.curves for step, _ in curve.points)])
        low, high = _loss_range(self.curves)
        if include_loss and include_loss < _DIVERGED_LOSS:
            low, high = min(low, include_loss), max(high, include_loss)
        self.loss_interval = _tick_interval(high - low)
        self.low = math.floor(low / self.loss_interval) * self.loss_interval
        self.high = math.ceil(high / self.loss_interval) * self.loss_interval

    def x(self, step: int) -> float:
        return round(self.left + step / self.last_step * (self.right - self.left), 1)

    def y(self, loss: float) -> float:
        # Renderers fail on the huge coordinates that a diverged run would give.
        fraction = min((loss - self.low) / (self.high - self.low), 100)
        return round(self.bottom - fraction * (self.bottom - self.top), 1)

    def inline_svg(self, description: str, overlay: str = "") -> str:
        """Return an element for an HTML page. `overlay` is SVG that is drawn over the curves."""
        return (
            f'<svg id="curves" viewBox="0 0 {self.width} {self.height}" role="img" '
            f'aria-label="{description}">{self.draw()}{overlay}</svg>'
        )

    def draw(self) -> str:
        curves = "".join(self._draw_curve(curve) for curve in reversed(self.curves))
        # The top is clipped a little above the axes, so that a marker on the edge stays whole.
        area = f'<rect y="{self.top - 4}" width="{self.width}" height="{self.bottom}"/>'
        return (
            f'{self._draw_axes()}<clipPath id="plot-area">{area}</clipPath>'
            f'<g clip-path="url(#plot-area)">{curves}</g>'
        )

    def _draw_axes(self) -> str:
        grid, ticks, labels = "", "", ""
        decimals = max(0, -math.floor(math.log10(self.loss_interval)))
        for i in range(round((self.high - self.low) / self.loss_interval) + 1):
            loss = self.low + i * self.loss_interval
            grid += f"M{self.left} {self.y(loss)}H{self.right}"
            labels += _text(self.left - 7, self.y(loss) + 4, f"{loss:.{decimals}f}", "end")
        for step in range(0, self.last_step + 1, math.ceil(_tick_interval(self.last_step))):
            ticks += f"M{self.x(step)} {self.bottom}v4"
            labels += _text(self.x(step), self.bottom + 19, self._format_step(step), "middle")
        x_title = _text((self.left + self.right) / 2, self.height - 6, "Training steps", "middle")
        y_title = _text(-(self.top + self.bottom) / 2, 15, "Loss (nats per character)", "middle")
        axes = f"M{self.left} {self.top}V{self.bottom}H{self.right}{ticks}"
        return (
            f'<path class="grid" d="{grid}" fill="none" stroke="{_GRID}"/>'
            f'<path class="axes" d="{axes}" fill="none" stroke="{_INK}"/>'
            f'{labels}{x_title}<g transform="rotate(-90)">{y_title}</g>'
        )

    def _format_step(self, step: int) -> str:
        if step == 0 or self.last_step < 10_000:
            return f"{step:,}"
        return f"{step / 1e3:g}k" if self.last_step < 1_000_000 else f"{step / 1e6:g}M"

    def _draw_curve(self, curve: Curve) -> str:
        points = [(self.x(x), self.y(y)) for x, y in subsample(curve.points, _MAX_POINTS)]
        line = " ".join(f"{x},{y}" for x, y in points)
        marker = curve.marker
        if not marker and len(points) == 1:  # A line through one point is invisible.
            marker = CIRCLE
        markers = _markers(curve, marker, subsample(points, _MAX_MARKERS))
        tooltip = f"<title>{escape(curve.label)}</title>" if curve.label else ""
        return f'<g>{tooltip}<polyline points="{line}" {_stroke(curve)}/>{markers}</g>'


def draw_key(curve: Curve, x: float, y: float) -> str:
    """Draw a short piece of a curve for a legend. It is 24 units wide."""
    line = f'<path d="M{x} {y}h24" {_stroke(curve)}/>'
    return line + _markers(curve, curve.marker, [(x + 12, y)])


def draw_figure(curves: Sequence[Curve], legend: Sequence[Curve], note: str = "") -> bytes:
    """Return an SVG file, in which the light curves are the training losses.

    The legend and the note are below the axes, so they hide no curve.
    """
    chart = Chart(curves, width=640, height=380)
    shapes, y = [chart.draw()], chart.height + _LEGEND_LINE_HEIGHT
    for is_light, label in (False, "Validation loss"), (True, "Training loss"):
        if any(curve.points and curve.is_light == is_light for curve in curves):
            x = chart.left + 160 * (len(shapes) - 1)
            key = Curve([], _INK, "" if is_light else CIRCLE, is_light=is_light)
            shapes.append(draw_key(key, x, y - 4) + _text(x + 32, y, label))
    y += _LEGEND_LINE_HEIGHT + 6
    for entry in legend:
        shapes.append(draw_key(entry, chart.left, y - 4))
        for line in _wrap(entry.label):
            shapes.append(_text(chart.left + 32, y, line))
            y += _LEGEND_LINE_HEIGHT
    for line in _wrap(note):
        shapes.append(_text(chart.left, y, line))
        y += _LEGEND_LINE_HEIGHT
    size = f'width="{chart.width}" height="{y}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {chart.width} {y}" '
        f'role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{_INK}">\n'
        f'<title>Loss by training step</title><rect {size} fill="#ffffff"/>\n'
        f"{''.join(shapes)}\n</svg>\n"
    ).encode()


def _loss_range(curves: Sequence[Curve]) -> tuple[float, float]:
    """Choose the range of the y-axis. Very high losses are cut off, or they would flatten the rest.

    Such losses come from the first steps of a run, and from a run that diverged.
    """
    losses, minima = [], []
    for curve in curves:
        settled = [loss for _, loss in curve.points[len(curve.points) // 40 :]]
        minimum = min((loss for _, loss in curve.points), default=math.inf)
        if minimum < _DIVERGED_LOSS:
            losses += [minimum, *settled]
            minima.append(minimum)
    if not losses:
        return 0, _DIVERGED_LOSS
    high = min(max(losses), 2 * max(minima) + 0.5)
    return max(min(losses) - 0.02, 0), max(high, 0) + 0.02


def _tick_interval(span: float) -> float:
    """Return 1, 2 or 5 times a power of ten, such that about five intervals cover the span."""
    target = span / 6
    power = 10 ** math.floor(math.log10(target))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= target)


def _stroke(curve: Curve) -> str:
    weight = 'stroke-width="1" stroke-opacity="0.45"' if curve.is_light else 'stroke-width="1.8"'
    return f'fill="none" stroke="{curve.color}" stroke-linejoin="round" {weight}'


def _markers(curve: Curve, marker: str, points: Iterable[tuple[float, float]]) -> str:
    if not marker:
        return ""
    path = "".join(f"M{x} {y}{marker}" for x, y in points)
    opacity = ' fill-opacity="0.45"' if curve.is_light else ""
    return f'<path d="{path}" fill="{curve.color}"{opacity}/>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(text)}</text>'


def _wrap(text: str) -> list[str]:
    """Split a label into lines, because SVG doesn't wrap text. A wide character counts twice."""
    lines, line = [], ""
    for piece in re.findall(r"[^ ]{1,30} ?| ", text):
        columns = sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in line + piece)
        if columns > _LEGEND_COLUMNS:
            lines.append(line)
            line = ""
        line += piece
    return [*lines, line] if line else lines
