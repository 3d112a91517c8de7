"""A model and its run as one web page that needs nothing else. Its sources are in web/."""

import base64
import dataclasses
import hashlib
import html
import json
import re
from importlib import resources
from pathlib import Path, PurePath
from typing import Any

from charrnn.errors import CharRNNError
from charrnn.files import write_bytes
from charrnn.store.logs import read_log
from charrnn.store.model_file import SavedModel
from charrnn.store.run_folder import RunFolder

MOST_REPORT_PARAMETERS = 4_000_000  # a page of 21 MB, which can still be mailed
MOST_PAGE_PARAMETERS = 50_000_000  # browsers cap a string near 500 MB

_SCRIPTS = ("common.js", "network.js", "playground.js", "colouring.js", "history.js", "main.js")
_MOST_POINTS, _MOST_SAMPLES = 600, 50


def write_report(folder: RunFolder, model: SavedModel) -> None:
    embeds = model.architecture.parameters <= MOST_REPORT_PARAMETERS
    write_bytes(folder.report, _render(model, folder, None, embeds))


def write_page(path: Path, model: SavedModel, folder: RunFolder, title: str | None) -> None:
    if model.architecture.parameters > MOST_PAGE_PARAMETERS:
        raise CharRNNError(f"A page holds at most {MOST_PAGE_PARAMETERS:,} parameters. Try ONNX.")
    write_bytes(path, _render(model, folder, title, embeds=True))


def _render(model: SavedModel, folder: RunFolder, title: str | None, embeds: bool) -> bytes:
    def source(name: str) -> str:
        return (resources.files("charrnn.export") / "web" / name).read_text("utf-8")

    script = "\n".join(map(source, _SCRIPTS))
    pieces = {
        "title": html.escape(title or _default_title(folder)),
        "style": source("style.css"),
        # With no "<" in it, nothing in the data can close its element.
        "data": json.dumps(_data(model, folder, embeds)).replace("<", "\\u003c"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    # One pass, so that users' text is never searched for placeholders.
    page = re.sub(r"\{\{(\w+)\}\}", lambda match: pieces[match[1]], source("page.html"))
    return page.encode("utf-8", "replace")


def _data(model: SavedModel, folder: RunFolder, embeds: bool) -> dict[str, Any]:
    metrics = read_log(folder.metrics)
    weights = {
        name: base64.b64encode(array.astype("<f4").tobytes()).decode()
        for name, array in (model.weights.items() if embeds else ())
    }
    return {
        "architecture": dataclasses.asdict(model.architecture),
        "parameters": model.architecture.parameters,
        "vocabulary": model.vocabulary.names,
        "cleaning": dataclasses.asdict(model.cleaning),
        "longestRecord": model.longest_record if model.has_records else None,
        "settings": {
            name: value for name, value in model.settings.items() if value not in (None, [], ())
        },
        "step": model.step,
        "valLoss": model.val_loss,
        "curves": {name: _curve(metrics, name) for name in ("train_loss", "val_loss")},
        "samples": _thinned(read_log(folder.samples), _MOST_SAMPLES),
        "weights": weights or None,
    }


def _curve(metrics: list[dict[str, Any]], name: str) -> list[tuple[int, float]]:
    return _thinned(
        [(row["step"], round(row[name], 4)) for row in metrics if name in row], _MOST_POINTS
    )


def _thinned(rows: list[Any], most: int) -> list[Any]:
    """Evenly spaced, with the first and the last."""
    if len(rows) <= most:
        return rows
    return [rows[index * (len(rows) - 1) // (most - 1)] for index in range(most)]


def _default_title(folder: RunFolder) -> str:
    """Named after the corpus, without its path."""
    record = folder.read_record()
    sources = (record.plan["data"] or [record.plan["data_dir"]]) if record else []
    if len(sources) != 1:
        return "A character RNN"
    return f"A character RNN of {PurePath(sources[0].partition('?')[0]).name}"
