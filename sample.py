"""Generate text from a trained model: python sample.py --prime "Once upon a time"

`charrnn sample` calls the function below too. The loop that chooses each character is at the top of
charrnn/inference/generate.py.
"""

import sys

import charrnn
from charrnn.cli.main import main
from charrnn.cli.sample import SampleCommand


def sample(command: SampleCommand) -> None:
    # This loads save/model.safetensors, or any checkpoint. The standard network runs in NumPy.
    model = charrnn.load(command.save_dir, command.network)
    prompt = command.read_prompt(model)  # from --prime or --prime_file
    options = command.sampling_options(model)  # such as n, temperature, seed and pattern

    if command.interactive:
        command.interact(model, prompt, options)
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
