"""A run from the request to its end: check everything, and only then load TensorFlow."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from charrnn.config import TrainOptions
from charrnn.data.progress import Progress
from charrnn.errors import CharRNNError
from charrnn.files import require_writable_folder
from charrnn.framework import import_tensorflow
from charrnn.store import checkpoints
from charrnn.store.run_folder import RunFolder
from charrnn.training.cluster import cluster_from_environment
from charrnn.training.events import Listener, Stopped
from charrnn.training.plan import Plan, plan_new_run
from charrnn.training.resuming import resumed_options, same_corpus

log = logging.getLogger(__name__)


def run(
    flags: dict[str, Any], listener: Listener, progress: Progress, began: float
) -> Stopped | None:
    """None if there was nothing left to do. `began` is time.monotonic() when the user asked."""
    options, cluster = TrainOptions.of(flags), cluster_from_environment()
    given = options.pick(name for name, value in flags.items() if value not in (None, (), []))
    folder = RunFolder(options.save_dir)
    with ExitStack() as stack:
        existed = folder.path.exists()
        if cluster.is_chief:
            require_writable_folder(folder.path, "--save_dir")
            if existed:
                stack.enter_context(folder.locked())

        resumed = None
        if options.resume and (record := folder.read_record()):
            known = resumed_options(given, record)
            if record.state == "finished":
                if given.keys() & {"data", "data_dir"}:
                    same_corpus(known, record, progress)
                log.warning(
                    "The run in %s has finished. --init_from trains it further.", folder.path
                )
                return None
            corpus = same_corpus(known, record, progress)
            model, extras = checkpoints.load_newest(folder.checkpoints)
            plan, resumed = (
                Plan(known, record.chosen, corpus, model.vocabulary, model),
                (record, extras),
            )
        else:
            plan = plan_new_run(given, progress)

        if cluster.is_chief:
            require_writable_folder(Path(plan.options().log_dir), "--log_dir")
            if not existed:  # made only now, so that bad input leaves nothing behind
                stack.enter_context(folder.locked())

        tf = import_tensorflow()
        from charrnn.training.launch import launch

        try:
            return launch(plan, resumed, folder, cluster, listener, began)
        except (tf.errors.ResourceExhaustedError, MemoryError) as error:
            raise CharRNNError(
                "The device ran out of memory. Lower --batch_size, --seq_length or --rnn_size; "
                "on a GPU, --precision mixed helps too."
            ) from error
        except tf.errors.OpError as error:
            if cluster.size == 1:
                raise
            raise CharRNNError(
                f"The cluster broke up ({type(error).__name__}); a worker may have died. "
                "Start all workers again with --resume."
            ) from error
