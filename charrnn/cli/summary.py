"""What is said at the start of a run and at its end."""

import math
import shutil
import sys
import textwrap
from pathlib import Path

from charrnn.cli.output import command_line, duration, one_line, sibling_command, size_of
from charrnn.errors import describe
from charrnn.events import LEARNT_BELOW, Started, Stopped
from charrnn.options import RUN_LENGTHS, TrainOptions
from charrnn.urls import redact

_MIN_CHARS_TO_JUDGE = 200  # of validation text
_NOISE = 0.01  # nats; validation losses closer than this are the same to us
_NARROW_GAP, _WIDE_GAP = 0.2, 0.7  # nats between training and validation loss


def opening(run: Started) -> str:
    options = run.options
    epochs = run.total_steps / run.steps_per_epoch
    length = f"{run.total_steps:,} steps ({epochs:.3g} epochs)"
    if options.minutes:
        length = f"{options.minutes:g} min by the clock (so it won't repeat bit for bit)"
    rows = {
        "Data": f"{_source(options)}, {size_of(run.train)} to train on, "
        f"vocabulary {run.vocab_size:,}{' words and signs' * (options.tokens == 'word')}",
        "Held out": f"{size_of(run.val)} for validation" if run.val else "none: validation is off",
        "Model": f"{options.num_layers} x {options.rnn_size} {options.model}"
        f"{' with skip connections' * options.skip_connections}, {run.parameters:,} parameters",
        "Start": _start(run),
        "Batches": _named(options, "batch_size seq_length sampling jitter state_reset seed"),
        "Updates": _named(options, "optimizer learning_rate schedule weight_decay grad_clip"),
        "Dropout": _named(options, "dropout weight_dropout"),
        "Device": f"{run.device}, {run.kernel} kernel, {options.precision}",
        "Length": f"{length}, {_named(options, 'val_every')}",
    }
    if run.labels:
        rows["Data"] += f", {len(run.labels):,} labels: {describe(run.labels, 4)}"
    if run.changed_network:
        rows["Model"] += f", as changed in {_shortest(run.changed_network)}"
    if run.test:
        rows["Held out"] += f"; {size_of(run.test)} for the test"
    if options.schedule == "exponential":
        rows["Updates"] += f", {_named(options, 'decay_rate')}"
    if min(options.output_keep_prob, options.input_keep_prob) < 1:
        rows["Dropout"] += f", {_named(options, 'output_keep_prob input_keep_prob')}"
    if 0 < epochs < 1:
        rows[""] = "That is part of the text. To go longer, give --minutes or --num_epochs."
    if run.step:
        rows["Resumed"] = f"at step {run.step:,}"
    data, *rest = (_row(name, value) for name, value in rows.items())
    return "\n".join([data, *(f"{'':<10} {one_line(each)}" for each in run.preview), *rest])


def _start(run: Started) -> str:
    if run.start == "starter":
        is_ours = "init_from" not in run.options.given
        return "the pretrained starter" + "; --from_scratch leaves it out" * is_ours
    return "from scratch" if run.start == "scratch" else run.options.init_from or "a saved model"


def _row(name: str, value: str) -> str:
    """Wrapped after commas, to the terminal's width."""
    width = shutil.get_terminal_size().columns if sys.stderr.isatty() else math.inf
    first, *parts = value.split(", ")
    lines = [f"{name:<10} {first}"]
    for part in parts:
        if len(f"{lines[-1]}, {part},") <= width:
            lines[-1] += f", {part}"
        else:
            lines[-1:] = lines[-1] + ",", f"{'':<10} {part}"
    return "\n".join(lines)


def closing(run: Started, end: Stopped, val_losses: dict[int, float], prog: str) -> str:
    """`val_losses` are by step."""
    options = run.options
    folder = [] if options.save_dir == TrainOptions.save_dir else ["--save_dir", options.save_dir]
    network = run.changed_network
    if network and network.resolve() != Path(sys.argv[0]).resolve().with_name("model.py"):
        folder += ["--network", _shortest(network)]
    if end.reason == "signal":
        again = command_line([*sibling_command(prog, "train"), "--resume", *folder])
        return f"\nStopped and saved at step {end.step:,}. To go on:\n  {again}"

    lines = [f"\nFinished {end.step:,} steps in {duration(end.seconds)}."]
    if end.reason == "patience":
        lines = [f"\nStopped early at step {end.step:,}, out of --patience."]
    if end.best_val_loss is not None:
        is_best = end.best_val_loss <= min(val_losses.values(), default=math.inf)
        name = "Best validation loss" if is_best else "Validation loss"
        lines.append(f"{name}: {_loss(end.best_val_loss, run)}, at step {end.best_step:,}.")
    elif end.train_loss is not None:
        lines.append(f"Last training loss: {_loss(end.train_loss, run)}.")
    if end.test_loss is not None:
        lines.append(f"Test loss: {_loss(end.test_loss, run)}.")
    can_judge = run.val is not None and run.val.chars >= _MIN_CHARS_TO_JUDGE
    lines += _diagnosis(run, end) if can_judge else []
    lines += [run.shortfall] if run.shortfall else []
    if can_judge and _is_still_falling(end, val_losses):
        name = next(name for name in RUN_LENGTHS if getattr(options, name))
        longer = ["--resume", f"--{name}", f"{2 * getattr(options, name):.12g}", *folder]
        again = command_line([*sibling_command(prog, "train"), *longer])
        lines.append(f"The loss was still falling. To go on:  {again}")
    several = ["--num_samples", "10"] if run.train.records else []
    several += [f"--label={run.labels[0]}"] if run.labels else []
    more = command_line([*sibling_command(prog, "sample"), *folder, *several])
    report = Path(options.save_dir, "report.html")
    if end.sample.strip():
        lines.append(f"\n{textwrap.indent(end.sample, '  ')}\n")
    else:
        lines.append("The model wrote nothing new. Sample with --allow_copies to see its copies.")
    lines.append(f"{'See the run' if network else 'Try it'} in a browser:  {report}")
    return "\n".join([*lines, f"Generate more:  {more}"])


def _diagnosis(run: Started, end: Stopped) -> list[str]:
    best, last, train = end.best_val_loss, end.val_loss, end.train_loss
    if best is None or last is None or train is None:
        return []
    if train < LEARNT_BELOW * (end.unigram_loss or 0) <= best:
        return [
            f"On new text it does no better than counting characters ({end.unigram_loss:.3f}), so "
            "the model that has learnt the training text is kept. Add text."
        ]
    if end.best_step == 0:
        return [
            "Nothing beat the model that it started from, so that is kept. Lower --learning_rate."
        ]
    smaller = ", lower --rnn_size" if run.start == "scratch" else ""
    advice = f"Add text, raise --dropout from {run.options.dropout:g}{smaller} or train less."
    if last > best + _NOISE and train < last:
        return [
            f"It overfitted: validation rose to {last:.3f}, so the earlier model is kept.",
            advice,
        ]
    if last - train > _WIDE_GAP:
        return [f"It overfitted: its loss on the text it trained on is only {train:.3f}.", advice]
    return []


def _is_still_falling(end: Stopped, val_losses: dict[int, float]) -> bool:
    """A falling rate makes nearly every run's last model its best, so that isn't enough: the last
    third must have gained something, and training must not be far ahead of validation."""
    if end.val_loss is None or end.train_loss is None or end.best_step != end.step:
        return False
    earlier = (loss for step, loss in val_losses.items() if step <= 0.7 * end.step)
    gain = min(earlier, default=math.inf) - end.val_loss
    return gain > _NOISE and end.val_loss - end.train_loss < _NARROW_GAP


def _loss(nats: float, run: Started) -> str:
    bits = nats / math.log(2)
    per_token = f", about {bits * run.chars_per_token:.2f} per token" * (
        run.options.tokens == "word"
    )
    return f"{nats:.3f} nats, {bits:.3f} bits per character{per_token}"


def _named(options: TrainOptions, names: str) -> str:
    return ", ".join(f"{name} {value}" for name, value in options.pick(names.split()).items())


def _shortest(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _source(options: TrainOptions) -> str:
    if options.data_dir is not None:
        return str(Path(options.data_dir, "input.txt"))
    return redact(options.data[0]) if len(options.data) == 1 else f"{len(options.data)} sources"
