"""A model and its run as one web page that needs nothing else. Its sources are in web/."""

import base64
import dataclasses
import hashlib
import html
import json
import re
from collections.abc import Sequence
from importlib import resources
from typing import TypeVar

import numpy as np

from charrnn.corpus.lookalikes import PLAIN_FORMS
from charrnn.corpus.word_tokenizer import WordTokenizer
from charrnn.errors import CharRNNError
from charrnn.files import write_bytes
from charrnn.store.run_folder import RunFolder
from charrnn.store.run_record import RunRecord
from charrnn.store.saved_model import SavedModel

MOST_REPORT_PARAMETERS = 4_000_000  # a page of 21 MB, which can still be mailed
MOST_PAGE_PARAMETERS = 50_000_000  # browsers cap a string near 500 MB

_SCRIPTS = (
    *("common.js", "vocabulary.js", "network.js", "reading.js"),
    *("playground.js", "writers.js", "features.js", "colouring.js", "history.js", "main.js"),
)
_MOST_POINTS, _MOST_SAMPLES = 600, 50

Row = TypeVar("Row")


def write_report(folder: RunFolder, model: SavedModel) -> None:
    write_bytes(folder.report, _render(model, folder, None, embeds=fits_a_report(model)))


def fits_a_report(model: SavedModel) -> bool:
    return model.parameters <= MOST_REPORT_PARAMETERS and not model.changes


def page_file(model: SavedModel, folder: RunFolder | None, title: str | None) -> bytes:
    if model.parameters > MOST_PAGE_PARAMETERS:
        raise CharRNNError(f"A page holds at most {MOST_PAGE_PARAMETERS:,} parameters. Try ONNX.")
    return _render(model, folder, title, embeds=True)


def _render(model: SavedModel, folder: RunFolder | None, title: str | None, embeds: bool) -> bytes:
    def source(name: str) -> str:
        return (resources.files("charrnn.export") / "web" / name).read_text("utf-8")

    script = "\n".join(map(source, _SCRIPTS))
    record = folder.record_of(model) if folder else None
    data = _data(model.shared(), folder if record else None, record, embeds)
    pieces = {
        "title": html.escape(title or "A character RNN"),
        "style": source("style.css"),
        # With no "<" in it, nothing in the data can close its element.
        "data": json.dumps(data).replace("<", "\\u003c"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    # One pass, so that users' text is never searched for placeholders.
    page = re.sub(r"\{\{(\w+)\}\}", lambda match: pieces[match[1]], source("page.html"))
    return page.encode("utf-8", "replace")


def _data(
    model: SavedModel, folder: RunFolder | None, record: RunRecord | None, embeds: bool
) -> dict[str, object]:
    metrics, samples = (folder.metrics.read(), folder.samples.read()) if folder else ([], [])
    # A later step may have memorised more than the model that is shared.
    samples = [row for row in samples if row.get("checked") and row["step"] <= model.step]
    curves = {
        "train_loss": [
            (r["step"], round(r["train_loss"], 4)) for r in metrics if "train_loss" in r
        ],
        "val_loss": [(r["step"], round(r["val_loss"], 4)) for r in metrics if "val_loss" in r],
    }
    weights = {name: _base64(array) for name, array in model.weights.items() if embeds}
    run = record and {"steps": record.step, "seconds": record.seconds, "testLoss": record.test_loss}
    sizes, tokenizer = dataclasses.asdict(model.architecture), model.tokenizer
    return {
        "cell": sizes.pop("cell"),
        "architecture": {"model": model.architecture.model, **sizes},
        "isChanged": bool(model.changes),
        "parameters": model.parameters,
        "vocabulary": model.tokenizer.names,
        "labels": model.tokenizer.labels,
        "wordPattern": tokenizer.pattern.pattern if isinstance(tokenizer, WordTokenizer) else None,
        "plainForms": PLAIN_FORMS,
        "run": run,
        "start": model.origin or None,
        "cleaning": dataclasses.asdict(model.cleaning),
        "longestRecord": model.longest_record if model.has_records else None,
        "settings": {name: v for name, v in model.settings.items() if v not in (None, ())},
        "step": model.step,
        "valLoss": model.val_loss,
        "curves": {name: _thinned(points, _MOST_POINTS) for name, points in curves.items()},
        "samples": _thinned(samples, _MOST_SAMPLES),
        "weights": weights or None,
    }


def _base64(array: np.ndarray) -> str:
    return base64.b64encode(array.astype("<f4").tobytes()).decode()


def _thinned(rows: Sequence[Row], most: int) -> Sequence[Row]:
    """Evenly spaced, with the first and the last."""
    if len(rows) <= most:
        return rows
    return [rows[index * (len(rows) - 1) // (most - 1)] for index in range(most)]
