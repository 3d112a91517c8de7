"""Short plain samples, from which to estimate what a model writes."""

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.inference.constraints.base import Constraints
from charrnn.inference.fastest import fastest
from charrnn.inference.generate import complete
from charrnn.inference.network import Network, finite_logits, log_softmax
from charrnn.inference.prompt import PrefillState, prefill
from charrnn.inference.sampling import PlainSampling
from charrnn.options import GenerationConfig
from charrnn.store.model_file import SavedModel

_EXAMPLE_TOKENS, _ROW_TOKENS, _EXAMPLE_TEMPERATURE = 6000, 300, 0.85
_BIGRAM_BATCH_SIZE, _BIGRAM_STEPS = 48, 64


def example_text(model: SavedModel, network: Network, prompt: str = "") -> str:
    """Without the training text, this shows the model's words, its form and its speakers."""
    rows = _EXAMPLE_TOKENS // min(model.longest_record or _ROW_TOKENS, _ROW_TOKENS)
    length = min(2 * model.longest_record, 4 * _ROW_TOKENS) or _ROW_TOKENS
    rng, network = np.random.default_rng(0), fastest(network, rows, _EXAMPLE_TOKENS // rows)
    samples = sample_plainly(model, network, length, rows, rng, _EXAMPLE_TEMPERATURE, prompt)
    return (model.tokenizer.end_token or "\n").join(["", *samples, ""])


def sample_plainly(
    model: SavedModel,
    network: Network,
    max_tokens: int,
    count: int,
    rng: np.random.Generator,
    temperature: float = 1.0,
    prompt: str = "",
) -> list[str]:
    start = prefill(model, network, prompt, starts_paragraph=True).expand(count, rng)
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
