"""Looking at the model while it trains: its validation loss, snapshots of it, and samples."""

import dataclasses
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from charrnn.arrays import Floats, Ints, Weights
from charrnn.backends.base import BaseTrainer
from charrnn.data.corpus import RecordStream, Stream
from charrnn.errors import CharRNNError
from charrnn.inference.compiled_model import CompiledNetwork
from charrnn.inference.config import resolve
from charrnn.inference.network import Network, log_softmax, token_log_probs
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.inference.pipeline import Pipeline
from charrnn.inference.prompt import mean_state, start_contexts
from charrnn.inference.recital import find_recitals
from charrnn.inference.training_text import TrainingText
from charrnn.network.user_code import KerasNetwork, check_package_layers
from charrnn.options import SampleOptions
from charrnn.store.model_file import SavedModel
from charrnn.training import labels
from charrnn.training.inputs import RunInputs
from charrnn.training.previews import preview

_ROWS, _STEPS = 20, 100  # This is the shape of a validation batch.
_WARMUP, _MIN_ROW_LENGTH = 200, 200
_BLENDS = 0.15, 0.3, 0.45, 0.6, 0.75, 0.9  # the pretrained weights' shares
_CHECKED_STEPS = 8
_MAX_COUNTED = 1_000_000


# Given a number of rows, this returns a function from ids [B, T + 1] to losses [B, T].
Scorer = Callable[[int], Callable[[Ints], Floats]]


def mean_record_loss(scorer: Scorer, text: RecordStream) -> float:
    """The mean loss per character, with each record in a row of its own, as it is generated."""
    lengths = text.lengths.astype(np.int64)
    starts, order = lengths.cumsum() - lengths, np.argsort(lengths, kind="stable")
    steps = min(int(np.median(lengths)), _STEPS)  # Every batch has one shape, for Keras's sake.
    rows, total = min(_ROWS * _STEPS // steps, math.ceil(len(order) / 4)), 0.0
    for first in range(0, len(order), rows):
        chosen = order[first : first + rows]
        start, length = (
            np.pad(a[chosen], (0, rows - len(chosen)))[:, None] for a in (starts, lengths)
        )
        losses_of = scorer(rows)
        for offset in range(0, length.max(), steps):
            positions = offset + np.arange(steps + 1)
            losses = losses_of(text.take(start + np.minimum(positions, length)))
            total += losses[positions[:-1] < length].sum(dtype=np.float64)
    return float(total / lengths.sum()) / text.chars_per_token


def mean_loss(scorer: Scorer, text: Stream) -> float:
    """The mean loss per character. The text is cut into rows, which are scored as one batch.

    Each row first reads the 200 tokens before its own, to warm up its state. So the result
    differs from `charrnn evaluate`'s only in what the model remembers from further back.
    """
    count = len(text) - 1  # Every token but the first is a target.
    row_length = math.ceil(count / min(max(count // _MIN_ROW_LENGTH, 1), _ROWS))
    first = np.arange(0, count, row_length)[:, None]  # This is each row's first scored input.
    start, end = np.maximum(first - _WARMUP, 0), np.minimum(first + row_length, count)
    total, losses_of = 0.0, scorer(len(first))
    for offset in range(0, min(row_length + _WARMUP, count), _STEPS):
        positions = start + offset + np.arange(_STEPS + 1)
        losses = losses_of(text.take(np.minimum(positions, count)))
        is_scored = (first <= positions[:, :-1]) & (positions[:, :-1] < end)
        total += losses[is_scored].sum(dtype=np.float64)
    return float(total / count) / text.chars_per_token


class Evaluator:
    def __init__(self, inputs: RunInputs, trainer: BaseTrainer, run_id: str = "") -> None:
        self._inputs, self._trainer, config = inputs, trainer, inputs.config
        self._template = SavedModel(
            inputs.architecture,
            weights={},
            tokenizer=inputs.tokenizer,
            cleaning=inputs.corpus.cleaning,
            settings=config.without_paths() | {"start": inputs.origin},
            longest_record=inputs.corpus.longest_record,
            run_id=run_id,
        )
        self.text = TrainingText(self._template, [inputs.corpus, *inputs.earlier_texts])
        file = inputs.edited_network
        self._edited = KerasNetwork.of(file, inputs.architecture) if file else None
        train = inputs.splits.train
        self._contexts = start_contexts(train, inputs.tokenizer)
        self._first_ids = train.take(
            np.arange(_ROWS * (_STEPS + 1)).reshape(_ROWS, -1) % len(train)
        )

    def validation_loss(self, text: Stream | None = None) -> float:
        """Every worker must call this, and all get the chief's result."""
        text, network = self._inputs.splits.val if text is None else text, self._current_network()
        if isinstance(text, RecordStream):
            start = mean_state(network, self._contexts)
            loss = mean_record_loss(partial(self._scorer, network, start), text)
        else:
            loss = mean_loss(partial(self._scorer, network, None), text)
        return self._trainer.devices.all_gather(loss)[0]

    def blend(self, pretrained: Weights, loss: float) -> float:
        """Move the weights back towards the pretrained ones while their `loss` falls. Return it.

        Fine-tuning forgets some of the language, so a point between the two sets of weights often
        beats both (Wortsman et al., 2022, call this WiSE-FT).
        """
        best = tuned = self._trainer.weights()
        for share in _BLENDS:
            mixed: Weights = {name: w + share * (pretrained[name] - w) for name, w in tuned.items()}
            self._trainer.set_weights(mixed)
            if not (mixed_loss := self.validation_loss()) < loss:
                break
            best, loss = mixed, mixed_loss
        self._trainer.set_weights(best)
        return loss

    def first_losses(self, rows: int = _ROWS) -> Floats:
        """A quick look at the training text: the losses [B, T] of its first tokens."""
        return self._scorer(self._current_network(), None, rows)(self._first_ids[:rows])

    def unigram_loss(self, text: Stream) -> float:
        """The loss of a model that only counts the training text's tokens."""
        size, train = len(self._inputs.tokenizer), self._inputs.splits.train
        smoothed, counts = train.count(size, _MAX_COUNTED) + 0.5, text.count(size, _MAX_COUNTED)
        loss = -np.log(smoothed / smoothed.sum()) @ counts / counts.sum()
        return float(loss) / text.chars_per_token

    def snapshot(self, step: int, val_loss: float | None = None) -> SavedModel:
        weights = self._trainer.weights()
        network = self._network(weights)
        probe = network.probe() if network is self._edited else None
        return dataclasses.replace(
            self._template,
            weights=weights,
            step=step,
            val_loss=val_loss,
            probe=probe,
            start_state=mean_state(network, self._contexts),
        )

    def sample(self, model: SavedModel, seed: int, chars: int) -> list[str]:
        return preview(model, self._network(model.weights), self.text, seed, chars)

    def recitals(self, model: SavedModel) -> list[str]:
        return find_recitals(model, self._network(model.weights), self.text)

    def unlearnt_labels(self, model: SavedModel) -> list[str]:
        val = self._inputs.splits.val
        if not (model.tokenizer.labels and isinstance(val, RecordStream) and val.records):
            return []
        with suppress(CharRNNError):  # The training loop reports a network that overflows.
            return labels.unlearnt_labels(model, self._network(model.weights), val)
        return []

    def final_sample(self, model: SavedModel) -> list[str]:
        """Return what sample.py would write, which may be nothing."""
        count = min(max(400 // model.longest_record, 1), 8) if model.has_records else 1
        asked = SampleOptions(seed=self._inputs.config.seed, num_samples=count)
        samples: list[str] = []
        with suppress(CharRNNError):
            network = self._network(model.weights)
            options = resolve(asked, model, partial(self.text.style, network))
            for sample in Pipeline(model, network, options, self.text).samples():
                samples.append(sample)
        return samples

    def check_network(self) -> None:
        """Sampling, which reads one token at a time, must compute what training computes."""
        inputs, devices = self._inputs, self._trainer.devices
        check_package_layers(inputs.architecture.cell)
        path = inputs.network.path if inputs.network else "model.py"
        network, ids = self._current_network(), self._first_ids[0]
        step = network.step_fn(network.zero_state(1))
        with devices.products.in_float32():  # bfloat16's rounding would hide a small difference.
            trained = self._trainer.scorer(1)(ids[None, : _CHECKED_STEPS + 1])[0]
        with np.errstate(all="ignore"):  # The training loop reports a network that overflows.
            sampled = [-log_softmax(step(ids[[t]]))[0, ids[t + 1]] for t in range(_CHECKED_STEPS)]
            error = np.abs(sampled - trained) / (1 + np.abs(sampled))
        tolerance = 1e-2 if devices.on_gpu or self._trainer.is_half else 1e-4
        if (error > tolerance).any():
            raise CharRNNError(
                f"The network in {path} gives other results for one character at a time, so it "
                "couldn't generate.\nChange a recurrent layer's activations only through its cell. "
                "No layer may read later characters, or keep memory outside the state."
            )

    def _network(self, weights: Weights) -> Network:
        """NumPy or the kernel serves any model.py that gives the reference's logits."""
        if self._edited:
            self._edited.set_weights(weights)
            if not self._edited.is_standard(self._first_ids[:2]):
                return self._edited
        with np.errstate(all="ignore"):  # The training loop reports a network that overflows.
            plain, devices = NumpyNetwork(self._inputs.architecture, weights), self._trainer.devices
        return CompiledNetwork(plain, devices.threads) if devices.kernel == "fused" else plain

    def _current_network(self) -> Network:
        return self._network(self._trainer.weights())

    def _scorer(
        self, network: Network, start: Floats | None, rows: int
    ) -> Callable[[Ints], Floats]:
        """Like `trainer.scorer`. The kernel needs no graph, and packs its weights only once."""
        if not isinstance(network, CompiledNetwork):
            return self._trainer.scorer(rows, start)
        state = network.state_from(start, rows)

        def score(ids: Ints) -> Floats:
            with np.errstate(all="ignore"):
                return -token_log_probs(network.forward(ids[:, :-1], state), ids[:, 1:])

        return score
