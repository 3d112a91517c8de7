"""A run from the request to its end: check everything, and only then load Keras."""

from contextlib import ExitStack
from pathlib import Path

from charrnn.cells import Cell
from charrnn.devices.choosing import choose_backend
from charrnn.devices.cluster import Cluster, cluster_from_environment
from charrnn.edits.running import errors_located_in
from charrnn.events import Callback, Reading
from charrnn.files import require_writable_folder
from charrnn.framework import prefer, start_keras
from charrnn.options import TrainOptions
from charrnn.planning.new_run import request_new_run
from charrnn.planning.request import Request
from charrnn.planning.resuming import find_run, request_resume, where_to_resume
from charrnn.store.run_folder import RunFolder
from charrnn.store.saved_model import SavedModel


def run(
    flags: TrainOptions, cell: Cell | None, callback: Callback, began: float
) -> SavedModel | None:
    """The best model; None if there was nothing left to do. `began` is by time.monotonic()."""
    folder, cluster = RunFolder(flags.save_dir), cluster_from_environment()
    with ExitStack() as stack:
        existed = folder.path.exists()
        if cluster.is_chief:
            require_writable_folder(folder.path, "--save_dir")
            if existed:
                stack.enter_context(folder.locked())
                folder.check_writable()

        if not (request := _request(flags, cell, folder, cluster, callback)):
            return None

        if cluster.is_chief:
            require_writable_folder(Path(request.options.log_dir), "--log_dir")
            if not existed:  # made only now, so that bad input leaves nothing behind
                stack.enter_context(folder.locked())

        start_keras()
        from charrnn.training.backends import failures_explained
        from charrnn.training.launch import launch

        with errors_located_in(request.network.path), failures_explained(cluster):
            return launch(request, folder, cluster, callback, began)


def _request(
    flags: TrainOptions, cell: Cell | None, folder: RunFolder, cluster: Cluster, callback: Callback
) -> Request | None:
    def progress(task: str, done: int, total: int | None) -> None:
        callback(Reading(task, done, total))

    record = find_run(flags, folder) if flags.resume else None
    prefer(choose_backend(where_to_resume(flags, record.options) if record else flags, cluster))
    if record:
        return request_resume(flags, cell, record, progress)
    return request_new_run(flags, cell, progress)
