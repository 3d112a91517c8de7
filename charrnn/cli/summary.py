"""The summaries that are printed at the start and at the end of a run."""

import math
import os
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from charrnn.errors import describe
from charrnn.events import LEARNT_BELOW, Size, Started, Stopped
from charrnn.options import RUN_LENGTHS, TrainOptions
from charrnn.urls import redact

# With less validation text, the loss is too noisy to show at all, or to show in full.
_MIN_VAL_CHARS, _EXACT_VAL_CHARS = 200, 400
_LOSS_NOISE = 0.01  # Validation losses that differ by less than this many nats count as equal.
_SMALL_GAP = 0.2  # validation loss minus training loss, in nats.
_MAX_PREVIEW_CHARS = 66


def start_summary(run: Started) -> str:
    options = run.options
    epochs = run.total_steps / run.steps_per_epoch
    length = f"{run.total_steps:,} steps ({epochs:.3g} epochs)"
    if options.minutes:
        length = f"{options.minutes:g} min (a time limit makes the run not exactly reproducible)"
    tokens = " words and symbols" if options.tokens == "word" else ""
    skips = " with skip connections" if options.skip_connections else ""
    rows = {
        "Data": f"{_describe_data(options)}, {format_size(run.train)} to train on, "
        f"vocabulary {run.vocab_size:,}{tokens}",
        "Held out": "none: validation is off",
        "Model": f"{options.num_layers} x {options.rnn_size} {options.model}{skips}, "
        f"{run.parameters:,} parameters",
        "Network": _describe_network(run),
        "Loader": _describe_loader(run),
        "Start": _describe_start(run),
        "Device": f"{run.device}, {run.kernel} kernel",
        "Length": length,
        "Settings": f"seed {options.seed}, learning_rate {options.learning_rate:g}, and the rest "
        f"in {Path(options.save_dir, 'run.json')}",
    }
    if run.labels:
        rows["Data"] += f", {len(run.labels):,} labels: {describe(run.labels, 4)}"
    if run.val:
        rows["Held out"] = f"{format_size(run.val)} for validation"
    if run.test:
        rows["Held out"] += f"; {format_size(run.test)} for testing"
    if 0 < epochs < 1:
        rows[""] = "This is less than one epoch. To train longer, use --minutes or --num_epochs."
    if run.step:
        rows["Continues"] = f"at step {run.step:,}"
    data_row, *other_rows = (_format_row(name, value) for name, value in rows.items() if value)
    preview = [f"{'':<10} {format_preview(text)}" for text in run.preview]
    return "\n".join([data_row, *preview, *other_rows])


def _describe_data(options: TrainOptions) -> str:
    if options.data_dir is not None:
        return str(Path(options.data_dir, "input.txt"))
    return redact(options.data[0]) if len(options.data) == 1 else f"{len(options.data)} sources"


def _describe_network(run: Started) -> str:
    text = _shorten(run.network_source)
    if run.network_file:
        text += ", edited" if run.changed_network else ", the standard network"
    if _ignores_local_file("model.py", run.network_file):
        text += ", not ./model.py (to use it, add --network model.py)"
    return text


def _describe_loader(run: Started) -> str:
    """Return nothing if the loader is the standard one and the user would expect no other."""
    text = f"{run.changed_loader} in {_shorten(run.loader_file)}" if run.changed_loader else ""
    if _ignores_local_file("utils.py", run.loader_file):
        return f"{text or 'the standard TextLoader'}, not ./utils.py"
    return text


def _ignores_local_file(name: str, used: Path | None) -> bool:
    return Path(name).is_file() and not (used and used.resolve() == Path(name).resolve())


def _describe_start(run: Started) -> str:
    if run.start == "scratch":
        return "from scratch"
    if run.start != "starter":
        return run.options.init_from or "a saved model"
    name = _shorten(run.options.init_from or "")
    return f"the pretrained model {name}; --from_scratch gives random weights"


def end_summary(run: Started, end: Stopped, prog: str) -> str:
    options, network = run.options, run.changed_network
    # These flags let the suggested commands find this run.
    location = [] if options.save_dir == TrainOptions.save_dir else ["--save_dir", options.save_dir]
    if network and network.resolve() != Path(sys.argv[0]).resolve().with_name("model.py"):
        location += ["--network", _shorten(network)]
    if end.reason == "signal":
        resume = format_command(prog, "train", ["--resume", *location])
        stopped = f"Stopped and saved at step {end.step:,}. To resume:\n  {resume}"
        return "\n".join(["", *_describe_recital(run, end), stopped])

    lines = [f"\nFinished {end.step:,} steps in {format_duration(end.seconds)}."]
    if end.reason == "patience":
        lines = [f"\nStopped early at step {end.step:,}: the validation loss no longer falls."]
    can_judge = run.val is not None and run.val.chars >= _MIN_VAL_CHARS
    if end.best_val_loss is not None and run.val and not can_judge:
        lines.append(f"The {run.val.chars} held-out characters are too few to measure a loss.")
    elif end.best_val_loss is not None:
        is_best = end.best_val_loss <= min(end.val_losses.values(), default=math.inf)
        name = "Best validation loss" if is_best else "Validation loss"
        is_rough = run.val is not None and run.val.chars < _EXACT_VAL_CHARS
        loss = _format_loss(end.best_val_loss, run, decimals=1 if is_rough else 3)
        lines.append(f"{name}: {loss}, at step {end.best_step:,}.")
        if end.is_blend:
            lines.append("That model is a blend of the last weights and the pretrained ones.")
    elif end.train_loss is not None:
        lines.append(f"Last training loss: {_format_loss(end.train_loss, run)}.")
    if end.test_loss is not None:
        lines.append(f"Test loss: {_format_loss(end.test_loss, run)}.")

    problems = _diagnose(run, end) if can_judge else []
    if can_judge and not problems and _is_still_falling(end):
        # The warning about a small text is omitted, because the text is not yet the limit.
        name = next(name for name in RUN_LENGTHS if getattr(options, name))
        longer = ["--resume", f"--{name}", f"{2 * getattr(options, name):.12g}", *location]
        resume = format_command(prog, "train", longer)
        lines.append(f"The loss was still falling. To train longer:  {resume}")
    else:
        lines += problems
        if run.shortfall:
            lines.append(run.shortfall)

    if end.unlearnt_labels:
        lines.append(
            f"On held-out records, the model can't tell {describe(end.unlearnt_labels, 5)} from "
            "another label. Add records that differ, or merge such labels."
        )

    if end.sample.strip():
        lines.append(f"\n{textwrap.indent(end.sample, '  ')}\n")
    else:
        lines.append("The model generated nothing new. To see what it copies, use --allow_copies.")
    sample_flags = list(location)
    if run.train.records:
        sample_flags += ["--num_samples", "10"]
    if run.labels:
        sample_flags.append(f"--label={run.labels[0]}")
    lines += _describe_recital(run, end)
    action = "See the run" if network or end.recited else "Try the model"
    lines.append(f"{action} in a browser:  {Path(options.save_dir, 'report.html')}")
    lines.append(f"Generate more:  {format_command(prog, 'sample', sample_flags)}")
    return "\n".join(lines)


def _describe_recital(run: Started, end: Stopped) -> list[str]:
    if not end.recited:
        return []
    return [
        f"Anyone who gets {Path(run.options.save_dir, 'model.safetensors')} can make it recite "
        "your text, for example:",
        *(f"  {format_preview(passage)}" for passage in end.recited[:3]),
        "So the report can't generate. If your text is public, `charrnn export --public` writes a "
        "page that can.\n",
    ]


def _diagnose(run: Started, end: Stopped) -> list[str]:
    """Return what went wrong in a run and what would help, or nothing if the run looks good."""
    best, last, train = end.best_val_loss, end.val_loss, end.train_loss
    if best is None or last is None or train is None:
        return []
    if train < LEARNT_BELOW * (end.unigram_loss or 0) <= best:
        return [
            "On validation text the model is no better than counting characters "
            f"({end.unigram_loss:.3f}), so the model that fits the training text is kept. Add text."
        ]
    if end.best_step == 0:
        return ["Training did not improve the initial model, so it is kept. Add text."]
    # A gap between the training and validation losses is no fault while the second one falls.
    if last > best + _LOSS_NOISE and train < last and not end.is_blend:
        return [
            f"The model overfitted: the validation loss rose to {last:.3f}, so an earlier model "
            "is kept. More steps won't help, but more text would."
        ]
    return []


def _is_still_falling(end: Stopped) -> bool:
    """Return whether more training would probably lower the validation loss.

    Learning rate decay makes the last model the best in nearly every run, so that is not enough.
    The loss must have improved in the last 30% of the run, and be close to the training loss.
    """
    if end.val_loss is None or end.train_loss is None or end.best_step != end.step:
        return False
    if end.is_blend:
        return False
    earlier = [loss for step, loss in end.val_losses.items() if step <= 0.7 * end.step]
    improvement = min(earlier, default=math.inf) - end.val_loss
    return improvement > _LOSS_NOISE and end.val_loss - end.train_loss < _SMALL_GAP


def format_command(prog: str, command: str, arguments: list[str]) -> str:
    """Return a shell command, invoked in the same way as the user invoked `prog`."""
    if prog.endswith(".py"):
        words = ["python", str(Path(sys.argv[0]).with_name(f"{command}.py")), *arguments]
    elif sys.argv[0].endswith("__main__.py"):
        words = ["python", "-m", "charrnn", command, *arguments]
    else:
        words = ["charrnn", command, *arguments]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def format_size(size: Size) -> str:
    if not size.chars:
        return "none"
    records = f" in {size.records:,} records" if size.records else ""
    return f"{size.chars:,} characters{records}"


def format_preview(text: str) -> str:
    line = text.replace("\n", "\\n").replace("\t", " ")
    if len(line) > _MAX_PREVIEW_CHARS:
        line = line[: _MAX_PREVIEW_CHARS - 3] + "..."
    return f"| {line}"


def _format_row(name: str, value: str) -> str:
    """Wrap the row after its commas, so that it fits the terminal."""
    width = shutil.get_terminal_size().columns if sys.stderr.isatty() else math.inf
    first, *parts = value.split(", ")
    lines = [f"{name:<10} {first}"]
    for part in parts:
        if len(f"{lines[-1]}, {part},") <= width:
            lines[-1] += f", {part}"
        else:
            lines[-1] += ","
            lines.append(f"{'':<10} {part}")
    return "\n".join(lines)


def _format_loss(nats: float, run: Started, decimals: int = 3) -> str:
    bits = nats / math.log(2)
    text = f"{nats:.{decimals}f} nats, {bits:.{decimals}f} bits per character"
    if run.options.tokens == "word":
        text += f", about {bits * run.chars_per_token:.2f} bits per token"
    return text


def _shorten(path: Path | str) -> str:
    """Make a path relative, if it is inside the current folder."""
    return str(path).removeprefix(f"{Path.cwd()}{os.sep}")
