"""Train a character-level RNN: python train.py --data your_text.txt

`charrnn train` and `charrnn.train()` call the function below too. On an unusual text, it is first
called twice without writing anything, to compare pretrained weights with random ones.
"""

import sys
from typing import TYPE_CHECKING

from charrnn.cli.main import main

if TYPE_CHECKING:
    from charrnn.training.job import Job


def train(job: "Job") -> None:
    # This reads the text and fills in every option that was not given: charrnn/training/config.py.
    config, inputs = job.resolve_config()

    # TextLoader comes from utils.py and Model from model.py. Importing Keras has to wait until now,
    # because the configuration decides between TensorFlow and PyTorch.
    loader = inputs.TextLoader(inputs.text, config.batch_size, config.seq_length)
    model = job.devices.build_model(inputs.Model, inputs.architecture, config)
    trainer = job.make_trainer(config, model)  # It holds the optimizer and the recurrent state.

    # This loads the starting weights, or with --resume the last checkpoint.
    with job.start_run(config, inputs, loader, trainer) as run:
        while not run.is_over:
            loader.seek(run.step)  # A batch depends only on the seed and the step.
            keep_state = loader.state_mask()  # [B], with 0 for the rows that start afresh
            x, y = loader.next_batch()  # [B, T] each. The targets y are x shifted by one.

            # charrnn/training/defaults.py derives the peak learning rate, and has its schedule.
            learning_rate = run.learning_rate()
            # This computes model.mean_loss(x, y, state) and its gradients, and updates the weights.
            result = trainer.step(x, y, keep_state, run.step, learning_rate)
            run.end_step(result, x, y, learning_rate)

            if run.validation_is_due:
                run.validate()  # The best weights so far become save/model.safetensors.
            if run.report_is_due:
                run.report()
            if run.checkpoint_is_due:
                run.save_checkpoint()


if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]], script=__file__))
