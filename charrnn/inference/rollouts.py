"""Short plain samples for previews, and for estimates of what a model writes."""

from contextlib import suppress

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.errors import CharRNNError
from charrnn.inference.constraints.base import Constraints
from charrnn.inference.generate import complete
from charrnn.inference.network import Network, finite_logits, log_softmax
from charrnn.inference.prompt import PrefillState, prefill
from charrnn.inference.sampling import PlainSampling
from charrnn.inference.training_text import TrainingText
from charrnn.options import GenerationConfig
from charrnn.store.model_file import SavedModel

_PREVIEW_TEMPERATURE = 0.8
_MAX_PREVIEW_RECORDS, _MAX_PREVIEW_ATTEMPTS = 8, 4
_EXAMPLE_ROWS, _EXAMPLE_TOKENS = 16, 300
_BIGRAM_BATCH_SIZE, _BIGRAM_STEPS = 48, 64


def preview(
    model: SavedModel, network: Network, text: TrainingText, seed: int, chars: int
) -> list[str]:
    """Generate the short samples that show the progress of training.

    They are stored, so anything that they copy is cut out. Unlike real samples, they may include a
    record that never ends, and the list may be empty.
    """
    count, rng = 1, np.random.default_rng(seed)
    if model.has_records:
        count = min(max(chars // model.longest_record, 1), _MAX_PREVIEW_RECORDS)
    max_tokens = chars // 4 if model.tokenizer.has_words else chars
    samples: list[str] = []
    with suppress(CharRNNError):  # The training loop reports a network that overflows.
        for _ in range(_MAX_PREVIEW_ATTEMPTS):
            batch = sample_plainly(model, network, max_tokens, count, rng, _PREVIEW_TEMPERATURE)
            samples += [text.redacted(one) for one in batch if one and not text.has_record(one)]
            if len(samples) >= count:
                break
    return samples[:count]


def format_preview(model: SavedModel, samples: list[str]) -> str:
    text = "\n".join(samples)
    return text.encode("latin-1").decode(errors="replace") if model.cleaning.raw_bytes else text


def example_text(model: SavedModel, network: Network) -> str:
    """Without the training text, this shows the model's language and its speakers."""
    rng, temperature = np.random.default_rng(0), _PREVIEW_TEMPERATURE
    return "\n".join(
        sample_plainly(model, network, _EXAMPLE_TOKENS, _EXAMPLE_ROWS, rng, temperature)
    )


def sample_plainly(
    model: SavedModel,
    network: Network,
    max_tokens: int,
    count: int,
    rng: np.random.Generator,
    temperature: float = 1.0,
) -> list[str]:
    start = prefill(model, network, "").expand(count, rng)
    options = GenerationConfig(temperature=temperature)
    constraints = Constraints([], model.tokenizer, max_tokens)
    search = PlainSampling(start, options, rng, tokenizer=model.tokenizer, constraints=constraints)
    return [result.text for result in complete(network, search)]


def bigram_probs(
    model: SavedModel, network: Network, prompt: PrefillState, group_of: Ints
) -> Floats:
    """Estimate the probability [G, G] that one group of tokens follows another.

    `group_of` [V] gives the group of each token. A finished record starts again.
    """
    rng, num_groups = np.random.default_rng(0), group_of.max() + 1
    start = prompt.expand(_BIGRAM_BATCH_SIZE, rng)
    one_hot = np.eye(num_groups, dtype=np.float32)[group_of]  # [V, G]
    ids, state = start.last_ids, start.state.copy()
    step, counts = network.step_fn(state), np.zeros((num_groups, num_groups))
    for _ in range(_BIGRAM_STEPS):
        logits = finite_logits(step, ids)
        counts += one_hot[ids].T @ (np.exp(log_softmax(logits)) @ one_hot)
        ids = (logits + rng.gumbel(size=logits.shape)).argmax(-1)
        ended = ids == model.tokenizer.end_id
        ids[ended], state[:, :, ended] = start.last_ids[ended], start.state[:, :, ended]
    counts += counts.sum(axis=0) / counts.sum() + 1e-9  # Smoothing covers the unseen groups.
    return counts / counts.sum(axis=1, keepdims=True)
