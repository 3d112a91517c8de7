"""Which settings a run gets. None of this needs TensorFlow."""

from contextlib import nullcontext

import numpy as np
import pytest
from helpers import resolve, story, write

from charrnn import CharRNNError
from charrnn.cells.builtin import lstm
from charrnn.cli.flags import describe_default
from charrnn.options import RunConfig, TrainOptions
from charrnn.options.base import declared
from charrnn.training.defaults import Facts, Hardware, derive_defaults, scheduled_rate


def config_for(length=200_000, **given):
    write("t.txt", story(length))
    return resolve(data="t.txt", **given).config


def derived(chars, hardware=None, **given):
    facts = Facts(chars, 70, lstm, hardware or Hardware())
    return derive_defaults(TrainOptions.of(given), facts)


def test_the_classic_preset_is_the_original_s_recipe():
    config = config_for(preset="classic")
    sizes = config.model, config.rnn_size, config.num_layers, config.batch_size, config.seq_length
    assert sizes == ("lstm", 128, 2, 50, 50)
    assert (config.num_epochs, config.optimizer, config.grad_clip, config.val_frac) == (
        50,
        "adam",
        5,
        0,
    )
    assert not (
        config.skip_connections or config.dropout or config.weight_decay or config.state_reset
    )
    assert scheduled_rate(config, 0, 3, 0.5) == pytest.approx(0.002 * 0.97**3)


def test_a_flag_beats_the_preset_and_the_recipe():
    config = config_for(preset="classic", max_steps=7, rnn_size=9)
    assert (config.max_steps, config.num_epochs, config.rnn_size) == (7, None, 9)
    assert config_for(decay_rate=0.9).schedule == "exponential"


def test_the_original_s_adam_has_no_weight_decay_unless_it_is_given():
    assert config_for(optimizer="adam").weight_decay == 0
    assert config_for(optimizer="adam", weight_decay=0.1).weight_decay == 0.1
    assert config_for(optimizer="adamw").weight_decay > 0


@pytest.mark.parametrize("name", ["output_keep_prob", "input_keep_prob"])
def test_a_keep_probability_switches_our_dropout_off(name):
    assert config_for(from_scratch=True).dropout > 0
    config = config_for(from_scratch=True, **{name: 1.0})
    assert config.dropout == config.weight_dropout == 0


def test_weight_dropout_follows_the_final_dropout():
    for dropout in 0, 0.4:
        assert config_for(from_scratch=True, dropout=dropout).weight_dropout == dropout
    assert config_for(from_scratch=True, dropout=0, weight_dropout=0.1).weight_dropout == 0.1


def test_the_linear_schedule_warms_up_holds_and_falls():
    config = RunConfig(learning_rate=1)
    rates = np.array([scheduled_rate(config, step, 0, step / 1000) for step in range(1000)])
    np.testing.assert_allclose(rates[[0, 29, 300, 650, 999]], [1 / 30, 1, 1, 0.5, 1 / 700])


@pytest.mark.parametrize("length", [0, 1, 9])
def test_a_text_too_short_is_refused(length):
    with pytest.raises(CharRNNError, match=r"no text|Not enough data"):
        config_for(length)


@pytest.mark.parametrize("sampling", ["consecutive", "random"])
@pytest.mark.parametrize("length", [12, 100, 2500, 2501, 10_000])
def test_a_short_text_gets_batches_that_fit(length, sampling):
    config = config_for(length, sampling=sampling)
    assert config.batch_size * config.seq_length < 0.95 * length


def test_a_huge_text_gets_a_bounded_run_and_a_small_one_more_dropout():
    assert derived(10**11).max_steps == derived(10**8).max_steps <= 5000
    assert derived(10_000).dropout > derived(200_000).dropout > derived(10**7).dropout == 0


def test_more_time_buys_a_wider_model_and_given_flags_stay():
    def planned(flops, on_gpu=False, **known):
        return derived(10**8, Hardware(on_gpu=on_gpu, flops=flops), minutes=1.0, **known)

    assert planned(1e12).rnn_size < planned(1e13).rnn_size < planned(1e15).rnn_size
    assert planned(1e15, on_gpu=True).batch_size > planned(1e15).batch_size
    assert planned(1e15, rnn_size=33, dropout=0.4).pick(["rnn_size", "dropout", "max_steps"]) == {
        "rnn_size": 33,
        "dropout": 0.4,
        "max_steps": None,
    }


def test_a_derived_batch_can_be_shared_by_the_replicas():
    assert derived(10**6, Hardware(replicas=3)).batch_size % 3 == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max_steps 5 --minutes 1", "--minutes or --max_steps, not both"),
        ("--rnn-size 0", "--rnn_size must be"),
        ("--rnn_size big", "invalid int"),
        ("--output_keep_prob 0", "--output_keep_prob"),
        ("--learning_rate nan", "--learning_rate"),
        ("--model transformer", "lstm, gru, rnn, nas"),
        ("--encoding klingon", "--encoding"),
        ("--remove (", "--remove"),
        ("--val_frac 0.5 --test_frac 0.5", "nothing to train on"),
        ("--val_frac 0 --patience 2", "--patience"),
        ("--shuffle_buffer 5", "--sampling random"),
        ("--rnn_size 16384 --num_layers 100", "GB of memory"),
        ("--remove a{99999999999}", "--remove"),
        ("--device tpu", "--device"),
        ("--data_dir d", "not both"),
        ("--batch_size 100 --seq_length 100", "needs 10,000"),
        ("--save_dir story.txt", "is a file"),
        ("--log_dir story.txt/logs", "--log_dir"),
    ],
)
def test_a_mistake_is_refused_before_any_work(refused, text_file, flags, message):
    assert message in refused("train", "--data", text_file, *flags.split())
    assert [path.name for path in text_file.parent.iterdir()] == [text_file.name]


@pytest.mark.parametrize(
    "option",
    [option for option in declared(TrainOptions) if describe_default(option) not in ("", "auto")],
    ids=lambda option: option.name,
)
def test_typing_the_default_that_the_help_shows_changes_nothing(option):
    sentences = "It was late in the evening, and nobody had thought of going home yet. " * 9
    data = write("t.txt", sentences)
    default = resolve(data=data, seed=1)
    assert default.origin == "starter"
    assert resolve(data=data, seed=1, **{option.name: option.default}).config == default.config


def test_a_size_keeps_the_pretrained_model_only_if_it_fits():
    data = write("t.txt", story(3000))
    origins = {size: resolve(data=data, rnn_size=size).origin for size in (128, 256, 384)}
    assert origins == {128: "scratch", 256: "scratch", 384: "starter"}
    assert resolve(data=data, num_layers=3).origin == "scratch"


@pytest.mark.parametrize(
    ("pattern", "is_refused"),
    [
        ("[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64}|-{20}", False),
        ("a{999}b{999}c{999}", False),
        ("((a{999}){999}){999}", True),
        ("(?:x|(?=(b{2000})+)){2000}", True),
    ],
)
def test_only_nested_counts_multiply(pattern, is_refused):
    with pytest.raises(CharRNNError, match="counted repeats") if is_refused else nullcontext():
        assert TrainOptions(remove=pattern).remove == (pattern,)
