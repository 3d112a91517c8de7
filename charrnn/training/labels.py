"""Labels: teaching a pretrained LSTM to remember one, and checking that a run has learnt them."""

import numpy as np

from charrnn.architecture import Architecture
from charrnn.arrays import Ints, Weights
from charrnn.data.corpus import RecordStream
from charrnn.inference.network import Network
from charrnn.inference.score import Scorer
from charrnn.store.model_file import SavedModel

_UNITS = 8  # More would cost the network too much of what it knows.
_NOISE = 6  # This is relative to the size of the other embeddings.
_MAX_SCORED_TOKENS, _MIN_RECORDS = 100_000, 3
_MIN_GAIN = 0.2  # A label's records must remove this share of the uncertainty about it.


def can_remember_labels(sizes: Architecture) -> bool:
    return sizes.cell.standard == "lstm" and sizes.num_layers > 1 and sizes.rnn_size >= 16 * _UNITS


def with_label_memory(weights: Weights, label_ids: list[int]) -> Weights:
    """Give each label its own embedding, and make a few units hold it until the next label.

    A label is only the first token of its record. A pretrained network would forget it within a
    few words, and needs far more steps to learn otherwise than a small text allows.
    """
    weights = {name: weight.copy() for name, weight in weights.items()}
    embedding, kernel, recurrent, bias = (
        weights[name]
        for name in ("embedding", "layer0.kernel", "layer0.recurrent_kernel", "layer0.bias")
    )
    rng, width, norm = (
        np.random.default_rng(0),
        len(kernel),
        np.linalg.norm(embedding, axis=1).mean(),
    )
    # No character uses these directions [1 + units, H]. One marks a label; the rest name it.
    free = np.linalg.eigh(embedding.T @ embedding)[1].T[: _UNITS + 1]
    codes = rng.choice([-1, 1], (len(label_ids), _UNITS))
    codes[1::2] = -codes[:-1:2]  # The two commonest labels differ in every unit.
    noise = _NOISE * embedding.std() * rng.standard_normal((len(label_ids), width))
    embedding[label_ids] += noise - noise @ free.T @ free + norm * (free[0] + codes @ free[1:])
    kernel -= free.T @ (free @ kernel)

    # The units that the network reads least are cut off. Training then connects their outputs.
    readers = [recurrent.T, weights["head.kernel"].T, weights["layer1.kernel"].T]
    units = np.argsort(sum(np.linalg.norm(reader, axis=0) for reader in readers[::2]))[:_UNITS]
    for reader in readers:
        reader[:, units] = 0
    is_label, name = free[:1].T / norm, free[1:].T / norm
    # A label opens the input gate and closes the forget gate. The output gate is always open.
    gates = [(16 * is_label, -8), (-16 * is_label, 8), (3 * name, 0), (0 * name, 4)]
    for gate, (column, offset) in enumerate(gates):
        columns = gate * width + units
        kernel[:, columns], recurrent[:, columns], bias[columns] = column, 0, offset
    return weights


def unlearnt_labels(model: SavedModel, network: Network, text: RecordStream) -> list[str]:
    """Return the labels whose held-out records the model can't tell from another label's."""
    tokenizer, labels = model.tokenizer, model.tokenizer.labels
    ends: Ints = text.lengths.cumsum(dtype=np.int64)
    ends = ends[ends * len(labels) <= _MAX_SCORED_TOKENS]
    records = [text[start + 1 : end] for start, end in zip([0, *ends], ends, strict=False)]
    scorer = Scorer(network, model)
    scores = scorer.separately(tokenizer.decode(ids[1:]) for ids in records)
    probs = np.array([[score.labels[label] for label in labels] for score in scores])  # [N, labels]
    own = np.array([labels.index(tokenizer.tokens[ids[0]][1:]) for ids in records], int)
    counts, unlearnt = np.bincount(own, minlength=len(labels)), []
    for index in np.flatnonzero(counts >= _MIN_RECORDS).tolist():
        rows = probs[own == index] + 1e-30
        rival = np.where(np.arange(len(labels)) == index, -1, rows.sum(axis=0)).argmax()
        found = np.mean(rows[:, index] / (rows[:, index] + rows[:, rival]))
        by_chance = counts[index] / (counts[index] + counts[rival])
        if found - by_chance < _MIN_GAIN * (1 - by_chance) and counts[rival]:
            unlearnt.append(labels[index])
    return unlearnt
