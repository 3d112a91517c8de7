"""Self-contained HTML pages: the report of a model and its run, and the overview of a sweep.

The report's template, style sheet and scripts are in web/.
"""

import base64
import hashlib
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from charrnn.cells.builtin import BUILTIN
from charrnn.errors import CharRNNError
from charrnn.export.chart import (
    CIRCLE,
    Chart,
    Curve,
    draw_key,
    escape,
    loss_points,
    run_style,
    subsample,
)
from charrnn.export.javascript import engine_script, join_scripts, model_data, read_asset, to_json
from charrnn.files import write_bytes
from charrnn.inference.training_text import TrainingText
from charrnn.options import TrainOptions
from charrnn.options.base import shared_values
from charrnn.store.model_file import SavedModel
from charrnn.store.run_folder import Metrics, RunFolder
from charrnn.store.sweep_folder import SweepFolder, SweepRecord

MAX_REPORT_PARAMETERS = 4_000_000  # This gives a file of 6 MB, and a few seconds for a sample.

_PAGE_SCRIPTS = "playground.js", "inspector.js", "main.js"
_MAX_SAMPLES = 50


def write_report(
    folder: RunFolder, model: SavedModel, text: TrainingText, *, recites: bool
) -> None:
    """The report has no weights if they recite the training text."""
    title, navigation, name = None, "", folder.path.name
    with suppress(CharRNNError):  # The run of a sweep is named after the flags that set it apart.
        if (sweep := SweepFolder(folder.path.parent).read()) and name in sweep.runs:
            title = f"Sweep: {_sweep_label(name, sweep)[0]}"
            navigation = '<nav><a href="../report.html">All runs of this sweep</a></nav>'
    reasons = {
        "recites": recites,
        "changed": model.is_changed,
        "too-large": model.parameters > MAX_REPORT_PARAMETERS,
    }
    withheld = next(filter(reasons.get, reasons), None)
    page = _render(
        model, text, folder, title, withheld=withheld, navigation=navigation, is_report=True
    )
    write_bytes(folder.report, page)


def fits_in_report(model: SavedModel) -> bool:
    """Return whether the report that every run writes can include this model's weights."""
    return model.parameters <= MAX_REPORT_PARAMETERS and not model.is_changed


def render_page(
    model: SavedModel, text: TrainingText, folder: RunFolder | None, title: str | None
) -> bytes:
    return _render(model, text, folder, title)


def _render(
    model: SavedModel,
    text: TrainingText,
    folder: RunFolder | None,
    title: str | None,
    *,
    withheld: str | None = None,  # the section that says why the page has no weights
    is_report: bool = False,
    navigation: str = "",
) -> bytes:
    record = folder.record_of(model) if folder else None
    data = model_data(model, None if withheld else text) | {"withheld": withheld}
    data |= {"run": None, "samples": [], "isBest": bool(model.val_loss)}
    chart_svg = ""
    if folder and record:
        metrics = folder.metrics.read()
        chart, chart_svg = _draw_report_chart(model, metrics)
        val_losses = [loss for _, loss in loss_points(metrics, "val_loss")]
        # At a later step, the network may have memorized more text than the shared model has.
        samples = [
            {**row, "chartX": chart.x(row["step"])}
            for row in folder.samples.read()
            if row.get("redacted") and row["step"] <= model.step
        ]
        data["run"] = {
            "steps": record.step,
            "seconds": record.seconds,
            "testLoss": record.test_loss,
            "isValidated": bool(val_losses),
        }
        data["samples"] = subsample(samples, _MAX_SAMPLES)
        if model.val_loss:
            data["isBest"] = all(loss > model.val_loss - 1e-4 for loss in val_losses)

    engine, script = f"{engine_script()}\n{read_asset('worker.js')}", join_scripts(_PAGE_SCRIPTS)
    kind = "word-level" if model.tokenizer.has_words else "character"
    fields = {
        "title": escape(title or f"A {kind} RNN"),
        "navigation": navigation,
        "open": "open" if is_report else "",
        "style": read_asset("style.css"),
        "chart": chart_svg,
        "data": to_json(data),
        "engine": engine,
        "script": script,
        "script_hashes": " ".join(map(_csp_hash, (engine, script))),
    }
    # All fields are filled in one pass, so a placeholder inside the user's text is not expanded.
    page = re.sub(r"\{\{(\w+)\}\}", lambda match: fields[match[1]], read_asset("page.html"))
    return page.encode("utf-8", "replace")


def _csp_hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _draw_report_chart(model: SavedModel, metrics: list[Metrics]) -> tuple[Chart, str]:
    """Return the chart and its SVG. The SVG is empty if the run has no training curve."""
    train = Curve(loss_points(metrics, "train_loss"), "rgb(var(--cool))")
    val = Curve(loss_points(metrics, "val_loss"), "rgb(var(--warm))", CIRCLE)
    chart = Chart([val, train], include_loss=model.val_loss)
    # main.js moves this line to the step of the sample that is shown.
    overlay = f'<line id="step-marker" y1="{chart.top}" y2="{chart.bottom}" visibility="hidden"/>'
    if model.val_loss:
        x, y = chart.x(model.step), chart.y(model.val_loss)
        overlay += f'<circle class="best" cx="{x}" cy="{y}" r="7"/>'
    return chart, chart.inline_svg("Loss by training step", overlay) if train.points else ""


def write_sweep_page(
    folder: SweepFolder, sweep: SweepRecord, runs: list[tuple[Path, int | None]]
) -> None:
    """`runs` has the folder and the rank of each run, with the best run first."""
    records, curves, rows, footnote = folder.records(), [], [], ""
    for index, (path, rank) in enumerate(runs):
        record, run_folder = records[path], RunFolder(path)
        label, is_name_public = _sweep_label(path.name, sweep)
        color, marker = run_style(index)
        curve = Curve(loss_points(run_folder.metrics.read(), "val_loss"), color, marker, label)
        curves.append(curve)

        name = escape(label)
        # A link reveals the folder's name, which contains the values of the flags.
        if is_name_public and run_folder.report.exists():
            name = f'<a href="{quote(path.name)}/report.html">{name}</a>'
        key = f'<svg width="24" height="10" aria-hidden="true">{draw_key(curve, 0, 5)}</svg>'
        loss = "-" if record.best_val_loss is None else f"{record.best_val_loss:.4f}"
        if rank == 1:
            loss += " best"
        elif not rank and record.best_val_loss:
            loss += " *"
            footnote = "* This loss was measured on different validation text. "
        state = "diverged" if record.diverged else record.state
        cells = f"{key} {name}", loss, f"{record.step:,}", f"{record.seconds:.0f} s", state
        rows.append(f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")

    chart = Chart(curves).inline_svg("Validation loss of each run, by training step")
    # ownership.py recognizes this file by its title and by the heading before the chart.
    page = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Sweep: comparison of runs</title><style>{read_asset("style.css")}</style>
<header><h1>Sweep: comparison of runs</h1></header>
<main id="sweep"><section><h2>Validation loss</h2>{chart}
<table><tr><th>Run<th>Loss<th>Steps<th>Time<th>State</tr>{"".join(rows)}</table>
<p class="hint">{footnote}Losses are in nats per character (1 nat is 1.44 bits).
Lower is better.</p>
</section></main>
"""
    write_bytes(folder.report, page.encode("utf-8", "replace"))


def _sweep_label(name: str, sweep: SweepRecord) -> tuple[str, bool]:
    """Return the flags in which a run differs, and whether the name of its folder may be shared.

    A private value is shown as a number, such as #2 for the second value that the user gave.
    """
    flags, parts = sweep.runs[name], []
    shared = shared_values(TrainOptions, flags)
    if flags.get("model") in BUILTIN and name not in sweep.cells:
        shared["model"] = flags["model"]
    for flag in TrainOptions.names():
        if flag not in flags:
            continue
        values = list(dict.fromkeys(str(run.get(flag)) for run in sweep.runs.values()))
        if len(values) > 1:
            value = shared[flag] if flag in shared else f"#{values.index(str(flags[flag])) + 1}"
            parts.append(f"{flag}={value}")
    is_name_public = shared.keys() >= set(re.findall(r"(\w+)=", name))
    return ", ".join(parts) or "run", is_name_public
