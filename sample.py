"""Generate text from a trained model: python sample.py --prime "Once upon a time"

`charrnn sample` calls `sample` too. `sample_plainly` shows how a character is chosen. The loop in
charrnn/inference/generate.py adds the search, the constraints and the check for copies to that.
"""

import sys
from collections.abc import Iterator

import numpy as np

import charrnn
from charrnn.cli.main import main
from charrnn.cli.sample import SampleCommand


def sample_plainly(
    model: charrnn.LanguageModel,
    prompt: str,
    n: int = 500,
    temperature: float = 1.0,
    seed: int | None = None,
) -> Iterator[str]:
    """This gives the text of --sample 1 --allow_copies. To experiment with it, call it below in
    place of `model.stream`."""
    rng = np.random.default_rng(seed)
    yield prompt
    logits, state = model.next_logits(prompt)  # a score for each character of the vocabulary
    for _ in range(n):
        logits = logits / temperature  # Below 1, the likely characters become even more likely.
        probabilities = np.exp(logits - logits.max())
        probabilities /= probabilities.sum()  # This is the softmax.
        # Each character waits for a random time. The first to arrive has just its probability.
        waits = -np.log(rng.random(len(probabilities), np.float32) + 1e-30)
        char = model.vocabulary[np.argmax(probabilities / waits)]
        yield char
        logits, state = model.next_logits(char, state)


def sample(command: SampleCommand) -> None:
    # This loads save/model.safetensors, or any checkpoint. The standard network runs in NumPy.
    model = charrnn.load(command.save_dir, command.network)
    prompt = command.read_prompt(model)  # from --prime or --prime_file
    options = command.sampling_options(model)  # such as n, temperature, seed and pattern

    if command.interactive:
        command.interact(model, prompt, options)
    elif command.per_line:
        command.write_samples(model, command.samples_by_line(model, prompt, options))
    elif command.speaker:
        command.write_samples(model, [model.reply(prompt, command.speaker, **options)])
    elif command.json or options.get("num_samples", 1) > 1:
        command.write_samples(model, model.samples(prompt, **options))
    else:
        # The model reads the prompt. Then it repeats: compute the logits of the next character for
        # a few continuations, sample which of them go on, and print what they all agree on.
        command.write_stream(model, model.stream(prompt, **options))


if __name__ == "__main__":
    sys.exit(main(["sample", *sys.argv[1:]], script=__file__))
