"""What is said at the start of a run and at its end."""

import math
import shutil
import sys
import textwrap
from pathlib import Path

from charrnn.cli.output import command_line, duration, sibling_command, size_of
from charrnn.config import TrainOptions
from charrnn.inference.preview import preview
from charrnn.training.events import Started, Stopped

_NOISE = 0.01  # nats; validation losses closer than this are the same to us
_WIDE_GAP = 0.7  # nats between training and validation loss


def opening(run: Started) -> str:
    plan, sizes, (train, val, test) = run.plan, run.model.architecture, run.splits
    epochs = run.total_steps / run.steps_per_epoch
    length = f"{run.total_steps:,} steps ({epochs:.3g} epochs)"
    if plan.minutes:
        length = f"{plan.minutes:g} min by the clock (so it won't repeat bit for bit)"
    rows = {
        "Data": f"{_source(plan)}, {size_of(train)} to train on, vocabulary {sizes.vocab_size:,}",
        "Held out": f"{size_of(val)} for validation" if len(val) > 1 else "none: validation is off",
        "Model": f"{sizes.num_layers} x {sizes.rnn_size} {sizes.model}"
        f"{' with skip connections' * sizes.skip_connections}, {sizes.parameters:,} parameters",
        "Batches": _named(plan, "batch_size seq_length sampling jitter state_reset seed"),
        "Updates": _named(plan, "optimizer learning_rate schedule weight_decay grad_clip"),
        "Dropout": _named(plan, "dropout weight_dropout"),
        "Device": f"{run.device}, {run.kernel} kernel, {plan.precision}",
        "Length": f"{length}, {_named(plan, 'val_every')}",
    }
    if len(test) > 1:
        rows["Held out"] += f"; {size_of(test)} for the test"
    if plan.schedule == "exponential":
        rows["Updates"] += f", {_named(plan, 'decay_rate')}"
    if min(plan.output_keep_prob, plan.input_keep_prob) < 1:
        rows["Dropout"] += f", {_named(plan, 'output_keep_prob input_keep_prob')}"
    if 0 < epochs < 1:
        rows[""] = "That is part of the text. To go longer, give --minutes or --num_epochs."
    if run.step:
        rows["Resumed"] = f"at step {run.step:,}"
    return "\n".join(_row(name, value) for name, value in rows.items())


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


def closing(run: Started, end: Stopped, prog: str) -> str:
    plan = run.plan
    folder = [] if plan.save_dir == TrainOptions.save_dir else ["--save_dir", plan.save_dir]
    if end.reason == "signal":
        again = command_line([*sibling_command(prog, "train"), "--resume", *folder])
        return f"\nStopped and saved at step {end.step:,}. To go on:\n  {again}"

    lines = [f"\nFinished {end.step:,} steps in {duration(end.seconds)}."]
    if end.reason == "patience":
        lines = [f"\nStopped early at step {end.step:,}, out of --patience."]
    if end.best.val_loss is not None:
        lines.append(
            f"Best validation loss: {_loss(end.best.val_loss)}, at step {end.best.step:,}."
        )
    elif end.train_loss is not None:
        lines.append(f"Last training loss: {_loss(end.train_loss)}.")
    if end.test_loss is not None:
        lines.append(f"Test loss: {_loss(end.test_loss)}.")
    lines += _diagnosis(plan, end)
    several = ["--num_samples", "10"] if end.best.has_records else []
    more = command_line([*sibling_command(prog, "sample"), *folder, *several])
    return "\n".join(
        [
            *lines,
            f"\n{textwrap.indent(preview(end.best, plan.seed or 0, 400), '  ')}\n",
            f"Try it in a browser:  {Path(plan.save_dir, 'report.html')}",
            f"Generate more:  {more}",
        ]
    )


def _diagnosis(plan: TrainOptions, end: Stopped) -> list[str]:
    best, last, train = end.best.val_loss, end.val_loss, end.train_loss
    if best is None or last is None or train is None:
        return []
    if end.best.step == 0:
        return [
            "Nothing beat the model that it started from, so that is kept. Lower --learning_rate."
        ]
    advice = f"Add text, raise --dropout from {plan.dropout:g}, lower --rnn_size or train less."
    if last > best + _NOISE and train < last:
        return [
            f"It overfitted: validation rose to {last:.3f}, so the earlier model is kept.",
            advice,
        ]
    if last - train > _WIDE_GAP:
        return [f"It overfitted: its loss on the text it trained on is only {train:.3f}.", advice]
    return []


def _loss(nats: float) -> str:
    return f"{nats:.3f} nats, {nats / math.log(2):.3f} bits per character"


def _named(plan: TrainOptions, names: str) -> str:
    return ", ".join(f"{name} {value}" for name, value in plan.pick(names.split()).items())


def _source(plan: TrainOptions) -> str:
    if plan.data_dir is not None:
        return str(Path(plan.data_dir, "input.txt"))
    return plan.data[0] if len(plan.data) == 1 else f"{len(plan.data)} sources"
