"""Each flag is declared once, and its help, its rules and the API's signatures follow from that."""

import inspect

import pytest
from helpers import ROOT

import charrnn
from charrnn.cli.main import COMMANDS, main, parser_for
from charrnn.options import TrainOptions
from charrnn.options.base import declared


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_has_a_group_and_a_full_sentence(command):
    options = parser_for(command).options
    assert options
    for option in options:
        assert option.group and option.help.endswith("."), option.name


def test_every_training_flag_has_rules_for_resuming_inheriting_and_sharing():
    assert [option.name for option in declared(TrainOptions) if option.rules is None] == []


@pytest.mark.parametrize("command", ["train", "sample"])
def test_the_short_help_fits_a_screen_and_the_long_one_has_every_flag(command, capsys, monkeypatch):
    def help_for(flag):
        with pytest.raises(SystemExit):
            main([command, flag], script=str(ROOT / f"{command}.py"))
        return capsys.readouterr().out

    monkeypatch.setenv("COLUMNS", "80")
    short, long = help_for("--help"), help_for("--help_all")
    assert len(short.splitlines()) <= 50
    assert f"python {command}.py --" in short and "--help_all" in short
    for option in parser_for(command).options:
        assert f"\n  {option.flag}" in long and f"\n{option.group}:" in long


def test_signatures_show_the_fixed_defaults():
    train = inspect.signature(charrnn.train).parameters
    assert (train["num_layers"].default, train["save_dir"].default) == (2, "save")
    assert train["learning_rate"].default is None  # It is derived for each run.
    assert inspect.signature(charrnn.LanguageModel.generate).parameters["top_p"].default == 1
