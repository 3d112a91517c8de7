"""--resume with a greater length: the same run, on the schedule of a longer one."""

from charrnn.corpus.batches import count_batches
from charrnn.errors import CharRNNError
from charrnn.options import RUN_LENGTHS, TrainOptions
from charrnn.planning import recipe
from charrnn.planning.plan import Hardware
from charrnn.planning.request import Request
from charrnn.store.run_record import RunRecord

# What depends on the length, and is chosen again unless it was given.
FOLLOW_THE_LENGTH = {"dropout", "weight_dropout", "val_every"}


def new_length(flags: TrainOptions, saved: TrainOptions) -> str | None:
    """The flag that gives one, if any does."""
    given = (name for name in RUN_LENGTHS if name in flags.given)
    return next((name for name in given if getattr(flags, name) != getattr(saved, name)), None)


def lengthened(request: Request, record: RunRecord, flags: TrainOptions, name: str) -> TrainOptions:
    saved, tokens = request.options, len(request.splits.train)
    options = saved.replace(**flags.pick(RUN_LENGTHS), given=saved.given - {*RUN_LENGTHS} | {name})
    per_epoch = count_batches(tokens, options)

    def steps(of: TrainOptions) -> int:
        return of.max_steps or (of.num_epochs or 0) * per_epoch

    has = f"{saved.minutes:g} minutes" if saved.minutes else f"{steps(saved):,} steps"
    if options.minutes:
        is_longer = 60 * options.minutes > max(60 * (saved.minutes or 0), record.seconds)
    else:
        is_longer = steps(options) > max(steps(saved), record.step)
    if not is_longer:
        raise CharRNNError(
            f"--resume can only make a run longer, which rules out --{name} {getattr(flags, name)} "
            f"(the run has {has}).\nLeave that out, or use --init_from in place of --resume."
        )
    if record.start != "scratch" or not record.step:
        return options
    planned = steps(options) or int(60 * (options.minutes or 0) * record.step / record.seconds)
    fixed = frozenset(options.names()) - FOLLOW_THE_LENGTH - {"input_keep_prob", "output_keep_prob"}
    as_planned = options.replace(
        **dict.fromkeys(RUN_LENGTHS) | {"max_steps": planned}, given=options.given | fixed
    )
    chosen = recipe.complete(as_planned, request.cell, tokens, len(request.tokenizer), Hardware())
    return options.replace(**chosen.pick(FOLLOW_THE_LENGTH))
