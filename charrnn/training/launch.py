"""Setting a planned run up on its devices and in its folder, and seeing it through."""

import dataclasses
import logging
import secrets
import time
from contextlib import closing, suppress

from charrnn.config import TrainOptions
from charrnn.errors import CharRNNError
from charrnn.store.model_file import Extras
from charrnn.store.run_folder import RunFolder, RunRecord
from charrnn.training import recipe
from charrnn.training.cluster import Cluster
from charrnn.training.devices import Devices
from charrnn.training.events import Event, Listener, Started, Stopped
from charrnn.training.fine_tuning import extend_weights
from charrnn.training.keeper import Keeper
from charrnn.training.logs import FolderLogs, TensorBoardLog
from charrnn.training.loop import Loop
from charrnn.training.paths import with_absolute_paths
from charrnn.training.plan import Plan
from charrnn.training.resuming import MAY_CHANGE
from charrnn.training.signals import StopRequest
from charrnn.training.speed import measure_flops_per_second
from charrnn.training.step import Trainer

log = logging.getLogger(__name__)


def launch(
    plan: Plan,
    resumed: tuple[RunRecord, Extras] | None,
    folder: RunFolder,
    cluster: Cluster,
    listener: Listener,
    began: float,
) -> Stopped:
    devices = Devices(plan.options(), cluster)
    if devices.fused_kernel:  # compiled once in a while, which is not held against --minutes
        began += devices.fused_kernel.compile()
    options = _settle(plan, devices, began, is_new=not resumed)
    template = plan.model_template(options)
    trainer = Trainer(options, template.architecture, devices)
    if plan.start:
        fresh = trainer.model.named_weights()
        trainer.model.set_named_weights(extend_weights(plan.start.weights, fresh))

    record = resumed[0] if resumed else _new_record(plan)
    record.plan = with_absolute_paths(dataclasses.asdict(options))
    keeper = Keeper(folder, record, template, writes=cluster.is_chief)
    with closing(TensorBoardLog()) as board, StopRequest() as stop:

        def announce(event: Event) -> None:
            for each in (FolderLogs(folder), board, listener) if cluster.is_chief else ():
                each(event)

        loop = Loop(trainer, plan.splits, keeper, announce)
        if resumed:
            loop.restore(resumed[1])
            keeper.recall_best()
            keeper.mark("running")
        else:
            if cluster.is_chief and (moved := folder.move_aside()):
                log.info("The run that was in %s is now in %s.", folder.path, moved)
            loop.begin(from_trained_weights=bool(plan.start))
        sizes = loop.loader.num_batches, loop.planned_steps, loop.at.step
        names = devices.description, devices.kernel
        try:
            announce(Started(options, plan.splits, template, *names, *sizes, record.started))
            stopped = loop.run(stop, start_up=time.monotonic() - began)
        except BaseException:
            with suppress(CharRNNError):  # a full disk must not hide the first error
                keeper.mark("stopped")
            raise
        record.test_loss = stopped.test_loss
        keeper.mark("stopped" if stopped.reason == "signal" else "finished")
        announce(stopped)
    return stopped


def _settle(plan: Plan, devices: Devices, began: float, is_new: bool) -> TrainOptions:
    """The final settings, the same on every worker."""
    if "seed" not in plan.chosen:
        plan.known["seed"] = devices.share(plan.known["seed"])[0]
    options = plan.options(devices.replicas)
    _require_agreement(plan, options, devices)
    if not (options.minutes and is_new):
        return options
    speed = measure_flops_per_second(options, devices)
    seconds = max(60 * options.minutes - (time.monotonic() - began), 30 * options.minutes)
    budget = recipe.Budget(devices.share(speed * seconds)[0], devices.on_gpu)
    return plan.options(devices.replicas, budget)


def _require_agreement(plan: Plan, options: TrainOptions, devices: Devices) -> None:
    """This also holds the chief back from the folder until every worker has read it."""
    view = options.pick(name for name in options.names() if name not in MAY_CHANGE | {"init_from"})
    view |= options.pick(["save_every", "save_minutes", "precision"])
    view |= {"the data": plan.corpus.sha256, "the starting step": plan.start and plan.start.step}
    chief, *others = devices.share(view)
    if differing := {name for other in others for name in chief if other[name] != chief[name]}:
        raise CharRNNError(
            f"The workers disagree on {', '.join(sorted(differing))}. "
            "Give them all the same command, the same text and one shared --save_dir."
        )


def _new_record(plan: Plan) -> RunRecord:
    # The random part keeps runs that start in the same second apart in --log_dir.
    name = f"{time.strftime('%Y-%m-%d-%H-%M-%S')}-{secrets.token_hex(3)}"
    return RunRecord({}, plan.chosen, plan.corpus.sha256, plan.validation_hash(), name)
