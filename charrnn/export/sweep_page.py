"""A sweep's runs on one page: every validation curve, and a table that links to each run's own."""

import html
import re
from importlib import resources
from pathlib import Path
from urllib.parse import quote

import numpy as np

from charrnn.cells.builtin import BUILTIN
from charrnn.files import write_bytes
from charrnn.options import TrainOptions
from charrnn.options.declaring import shared_values
from charrnn.store.run_folder import RunFolder
from charrnn.store.sweep_folder import SweepFolder, SweepRecord

Curve = list[tuple[int, float]]

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 720, 340, 48, 40, 14
_STYLE = """
table { width: 100%; border-collapse: collapse; }
th, td { padding: 0.3rem 0.5rem; border-bottom: 1px solid var(--line); text-align: left; }
td a { color: inherit; overflow-wrap: anywhere; }
svg text { fill: var(--faint); font-size: 13px; }
svg line { stroke: var(--line); }
"""


def write_sweep_page(
    folder: SweepFolder, sweep: SweepRecord, runs: list[tuple[Path, int | None]]
) -> None:
    """The `runs` come best first, each with its rank."""
    records, curves, rows = folder.records(), {}, []
    for number, (path, rank) in enumerate(runs):
        colour, record = f"hsl({(215 + 137.5 * number) % 360:.1f} 65% 48%)", records[path]
        metrics = RunFolder(path).metrics.read()
        curves[colour] = [(row["step"], row["val_loss"]) for row in metrics if "val_loss" in row]
        label, is_public = _label(path.name, sweep)
        name = html.escape(label)
        if is_public and RunFolder(path).report.exists():  # A folder is named after its values.
            name = f'<a href="{quote(path.name)}/report.html">{name}</a>'
        loss = "-" if record.best_val_loss is None else f"{record.best_val_loss:.4f}"
        mark = " best" if rank == 1 else " *" if not rank and record.best_val_loss else ""
        key = f'<span style="color: {colour}">\u25cf</span> '
        state = "diverged" if record.diverged else record.state
        cells = key + name, loss + mark, f"{record.step:,}", f"{record.seconds:.0f} s", state
        rows.append(f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
    style = (resources.files("charrnn.export") / "web" / "style.css").read_text("utf-8")
    title = "Sweep: runs side by side"
    apart = "* was measured on other validation text. " * any(" *<" in row for row in rows)
    page = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{style}{_STYLE}</style>
<header><h1>{title}</h1></header>
<main><section><h2>Validation loss</h2>{_chart(curves)}
<table><tr><th>Run<th>Loss<th>Steps<th>Time<th>State</tr>{"".join(rows)}</table>
<p class="hint">{apart}Losses are in nats for each character; lower is better.</p></section></main>
"""
    write_bytes(folder.report, page.encode("utf-8", "replace"))


def _label(name: str, sweep: SweepRecord) -> tuple[str, bool]:
    """The flags in which a run differs from others, and whether its folder's name may be shared.
    A private value is shown as its number, in the order in which the values were given."""
    flags, parts = sweep.runs[name], []
    shared = shared_values(TrainOptions, flags)
    if flags.get("model") in BUILTIN and name not in sweep.cells:
        shared["model"] = flags["model"]
    for flag in filter(flags.__contains__, TrainOptions.names()):
        values = list(dict.fromkeys(str(run.get(flag)) for run in sweep.runs.values()))
        if len(values) > 1:
            value = shared[flag] if flag in shared else f"#{values.index(str(flags[flag])) + 1}"
            parts.append(f"{flag}={value}")
    is_public = shared.keys() >= set(re.findall(r"(\w+)=", name))
    return ", ".join(parts) or "run", is_public


def _chart(curves: dict[str, Curve]) -> str:
    """A curve that is far above the others leaves by the top, so as not to flatten them."""
    points = np.array([point for curve in curves.values() for point in curve] or [(1, 0.0)])
    last, low = max(points[:, 0].max(), 1), points[:, 1].min() - 0.02
    high = min(points[:, 1].max(), 2 * low + 0.5) + 0.02

    def at(step: float, loss: float) -> tuple[float, float]:
        x = _LEFT + step / last * (_WIDTH - _LEFT - 2 * _MARGIN)
        y = _MARGIN + (high - min(loss, 9 * high)) / (high - low) * (_HEIGHT - _MARGIN - _BOTTOM)
        return round(x, 1), round(y, 1)

    shapes = [f'<text x="{_WIDTH / 2}" y="{_HEIGHT - 2}" text-anchor="middle">step</text>']
    for loss, step in zip(np.linspace(low, high, 5), np.linspace(0, last, 5), strict=True):
        (left, y), (right, _), (x, bottom) = at(0, loss), at(last, loss), at(step, low)
        shapes += [
            f'<line x1="{left}" x2="{right}" y1="{y}" y2="{y}"/>',
            f'<text x="{left - 6}" y="{y + 4}" text-anchor="end">{loss:.2f}</text>',
            f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{step:,.0f}</text>',
        ]
    for colour, curve in reversed(curves.items()):  # the best on top
        places = [at(*point) for point in curve]
        line = " ".join(f"{x},{y}" for x, y in places)
        shapes.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        shapes += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in places[-1:]]
    label = 'role="img" aria-label="Validation loss by step, for each run"'
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" {label}>{"".join(shapes)}</svg>'
