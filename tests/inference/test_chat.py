import io
import json
import random
import sys

import pytest
from helpers import random_model, saved, text_of, write

import charrnn
from charrnn import CharRNNError

TURNS = [("Ann Lee", "hello\nthere"), ("Bob", "hi"), ("Ann Lee", "hi")]
EXPORTS = {
    "chat.txt": "".join(f"3/1/24, 9:01 AM - {name}: {text}\n" for name, text in TURNS),
    "chat.csv": "Date,Author,Content\n" + "".join(f'1,{name},"{text}"\n' for name, text in TURNS),
    "telegram.json": json.dumps(
        {"name": "A group", "messages": [{"id": 1, "from": n, "text": t} for n, t in TURNS]}
    ),
    "chatbot.jsonl": json.dumps({"messages": [{"role": n, "content": t} for n, t in TURNS]}),
    "message_1.json": json.dumps(
        {
            "participants": [{"name": "Ann Lee"}, {"name": "Bob"}],
            "messages": [
                {"sender_name": name, "timestamp_ms": 9 - index, "content": text}
                for index, (name, text) in enumerate(reversed(TURNS))
            ],
            "thread_path": "inbox/ann",
        }
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_becomes_turns_in_order(name):
    expected = "Ann Lee: hello there\nBob: hi\nAnn Lee: hi\n"
    assert text_of(write(name, EXPORTS[name]), chat=True) == expected


def test_the_speaker_of_an_unusual_table_is_named_with_a_flag():
    table = write("t.csv", "who,said\nAnn,hi\n")
    with pytest.raises(CharRNNError, match="--label_field"):
        text_of(table, chat=True)
    assert text_of(table, chat=True, label_field="who", field="said") == "Ann: hi\n"


@pytest.fixture(scope="module")
def echo_chat(tmp_path_factory):
    """In this chat, Bob answers with Ann's word in capitals."""
    folder, rng = tmp_path_factory.mktemp("chat"), random.Random(0)
    words = rng.choices(["tea", "cake", "milk"], k=600)
    lines = (f"Ann Lee,{word}\nBob,{word.upper()}\n" for word in words)
    data = write(folder / "chat.csv", "sender,text\n" + "".join(lines))
    sizes = {"rnn_size": 48, "batch_size": 10, "seq_length": 40, "max_steps": 300, "seed": 1}
    paths = {"save_dir": folder / "save", "log_dir": folder / "logs"}
    charrnn.train(data=data, chat=True, verbose=False, **sizes, **paths)
    return folder / "save"


def test_a_reply_answers_the_message_and_is_remembered(echo_chat):
    model = charrnn.load(echo_chat)
    assert set(model.speakers) == {"Ann Lee", "Bob"}
    options = {"seed": 1, "allow_copies": True}
    assert [model.reply(word, speaker="bob", **options) for word in ("cake", "tea")] == [
        "CAKE",
        "TEA",
    ]
    assert model.reply("milk", **options) == "MILK"
    assert model.conversation[:2] == [("Ann Lee", "cake"), ("Bob", "CAKE")]
    assert model.reply("it\u2019s 😀\nlate", speaker="Ann", **options).islower()
    with pytest.raises(CharRNNError, match=r"no speaker 'Cy'.*Bob"):
        model.reply("tea", speaker="Cy")


def test_the_command_line_replies(echo_chat, cli, monkeypatch):
    command = "sample", "--save_dir", echo_chat, "--speaker", "Bob", "--seed", 1, "--allow_copies"
    assert cli(*command, "--prime", "milk").out == "MILK\n"
    monkeypatch.setattr(sys, "stdin", io.StringIO("tea\ncake\n/undo\nmilk\n/show\n"))
    shown = cli(*command, "--interactive").out
    assert shown.endswith("Ann Lee: tea\nBob: TEA\nAnn Lee: milk\nBob: MILK\n\n")


def test_a_model_of_other_text_says_how_to_get_replies(refused):
    assert "--chat" in refused("sample", "--save_dir", saved(random_model()), "--speaker", "Ann")


def test_a_speaker_who_is_named_by_a_contact_becomes_a_person():
    names = ["+44 7700 900123", "Ann", "+44 7700 900456", "+44 7700 900123"]
    chat = write("chat.txt", "".join(f"3/1/24, 9:01 AM - {name}: hi\n" for name in names))
    assert text_of(chat, chat=True) == "Person 1: hi\nAnn: hi\nPerson 2: hi\nPerson 1: hi\n"
    assert text_of(chat, chat=True, verbatim=True).startswith(names[0])
