"""Setting a requested run up on its devices and in its folder, and seeing it through."""

import dataclasses
import logging
import time
from contextlib import closing, suppress

from charrnn.corpus.showing import preview
from charrnn.corpus.streams import Stream
from charrnn.devices.base import BaseDevices
from charrnn.devices.cluster import Cluster
from charrnn.errors import CharRNNError, StopTraining
from charrnn.events import Callback, Event, Size, Started
from charrnn.export.page import write_report
from charrnn.planning.fine_tuning import carry_weights_over
from charrnn.planning.plan import Hardware, Plan
from charrnn.planning.request import Request
from charrnn.planning.resuming import MAY_CHANGE
from charrnn.store.run_folder import RunFolder
from charrnn.store.saved_model import SavedModel
from charrnn.training.backends import Trainer, working_devices
from charrnn.training.logs import FolderLogs, TensorBoardLog
from charrnn.training.loop import DivergedError, Loop
from charrnn.training.saving import RunSaver
from charrnn.training.signals import ASKED, StopRequest
from charrnn.training.snapshots import Snapshots
from charrnn.training.speed import measure_flops_per_second

log = logging.getLogger(__name__)


def launch(
    request: Request, folder: RunFolder, cluster: Cluster, callback: Callback, began: float
) -> SavedModel:
    devices, options = working_devices(request.options, request.cell, cluster)
    try:
        plan = _plan_for(devices, dataclasses.replace(request, options=options), began)
        return _see_through(plan, devices, folder, callback, began)
    finally:
        devices.release()


def _see_through(
    plan: Plan, devices: BaseDevices, folder: RunFolder, callback: Callback, began: float
) -> SavedModel:
    cluster = devices.cluster
    trainer = Trainer(plan.options, plan.template.architecture, plan.network, devices)
    if plan.start:
        tokenizer = plan.template.tokenizer
        trainer.set_weights(carry_weights_over(plan.start, trainer.weights(), tokenizer))
    snapshots = Snapshots(plan, trainer)
    snapshots.check_network()

    saver = RunSaver(folder, plan, writes=cluster.is_chief)
    with closing(TensorBoardLog()) as board, StopRequest() as stop:

        def announce(event: Event) -> None:
            try:
                for each in (FolderLogs(folder), board, callback) if cluster.is_chief else ():
                    each(event)
            except StopTraining:
                stop.signal = stop.signal or ASKED

        loop = Loop(plan, trainer, snapshots, saver, announce)
        loop.begin()
        try:
            announce(_started(plan, loop, saver))
            stopped = loop.run(stop, start_up=time.monotonic() - began)
        except BaseException as error:
            with suppress(CharRNNError):  # a full disk must not hide the first error
                saver.mark("stopped", diverged=isinstance(error, DivergedError))
            raise
        saver.record.test_loss = stopped.test_loss
        saver.mark("finished" if loop.at.ended else "stopped")
        if cluster.is_chief:
            write_report(folder, loop.best)
        with suppress(StopTraining):
            callback(stopped)  # on every worker, since each must act on a signal
    return loop.best


def _plan_for(devices: BaseDevices, request: Request, began: float) -> Plan:
    """The same on every worker."""
    if "seed" not in request.options.given and devices.cluster.size > 1:
        seed = devices.share(request.options.seed)[0]
        request = dataclasses.replace(request, options=request.options.replace(seed=seed))
    hardware = Hardware(devices.replicas, devices.on_gpu, devices.share(devices.threads)[0])
    plan = request.plan(hardware)
    _require_agreement(plan, devices)
    if plan.resumed or not (minutes := plan.options.minutes):
        return plan
    speed = measure_flops_per_second(plan, devices)
    seconds = max(60 * minutes - (time.monotonic() - began), 30 * minutes)
    return request.plan(hardware._replace(flops=devices.share(speed * seconds)[0]))


def _require_agreement(plan: Plan, devices: BaseDevices) -> None:
    """This also holds the chief back from the folder until every worker has read it."""
    names = set(plan.options.names()) - MAY_CHANGE - {"init_from"}
    view: dict[str, object] = {
        **plan.options.pick([*names, "save_every", "save_minutes", "precision"]),
        "the data": plan.corpus.sha256,
        "the network": [plan.template.architecture.cell.operations, plan.network.changed_source],
        "the starting step": plan.start and plan.start.step,
    }
    chief, *others = devices.share(view)
    if differing := {name for other in others for name in chief if other[name] != chief[name]}:
        raise CharRNNError(
            f"The workers disagree on {', '.join(sorted(differing))}. "
            "Give them all the same command, the same text and one shared --save_dir."
        )


def _started(plan: Plan, loop: Loop, saver: RunSaver) -> Started:
    def held_out(part: Stream) -> Size | None:
        return Size(part.chars, part.records) if len(part) > 1 else None

    train, val, test = plan.splits
    return Started(
        options=plan.options,
        train=Size(train.chars, train.records),
        val=held_out(val),
        test=held_out(test),
        vocab_size=plan.template.architecture.vocab_size,
        chars_per_token=(val if len(val) > 1 else train).chars_per_token,
        labels=plan.template.tokenizer.labels,
        preview=preview(plan.corpus),
        parameters=loop.trainer.parameters,
        start=plan.template.origin,
        shortfall=plan.shortfall,
        changed_network=plan.network.path if plan.network.changed_source else None,
        network_source=str(plan.network.path or "the standard network"),
        loader_source="",
        device=loop.devices.description,
        kernel=loop.devices.kernel,
        steps_per_epoch=loop.batches.per_epoch,
        total_steps=loop.planned_steps,
        step=loop.at.step,
        name=saver.record.name or saver.record.started,
    )
