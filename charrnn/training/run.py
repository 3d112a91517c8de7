"""A run from the request to its end: check everything, and only then load TensorFlow."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from charrnn.config import TrainOptions
from charrnn.data.progress import Progress
from charrnn.files import require_writable_folder
from charrnn.framework import import_tensorflow
from charrnn.store import checkpoints
from charrnn.store.run_folder import RunFolder
from charrnn.training.cluster import cluster_from_environment
from charrnn.training.events import Listener, Stopped
from charrnn.training.plan import Plan, plan_new_run
from charrnn.training.resuming import find_run, resumed_options, same_corpus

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
        if options.resume and (record := find_run(folder)):
            known = resumed_options(given, record)
            if record.state == "finished":
                if given.keys() & {"data", "data_dir"}:
                    same_corpus(known, record, progress)
                log.warning("The run in %s has finished. --init_from goes further.", folder.path)
                return None
            corpus = same_corpus(known, record, progress)
            model, extras = checkpoints.load_newest(folder.checkpoints)
            plan = Plan(known, record.chosen, corpus, model.vocabulary, model)
            resumed = record, extras
        else:
            plan = plan_new_run(given, progress)

        if cluster.is_chief:
            require_writable_folder(Path(plan.options().log_dir), "--log_dir")
            if not existed:  # made only now, so that bad input leaves nothing behind
                stack.enter_context(folder.locked())

        import_tensorflow()
        from charrnn.training.devices import failures_explained
        from charrnn.training.launch import launch

        with failures_explained(cluster):
            return launch(plan, resumed, folder, cluster, listener, began)
