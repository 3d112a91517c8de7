"""Default samples have the voice and the form of the training text."""

import json
import random
import re
import statistics
import string
from collections import Counter

import numpy as np
import pytest
from helpers import NO_NOISE, flags, random_model, story, write
from hypothesis import given
from hypothesis import strategies as st

import charrnn
from charrnn.data.tokenizer import END, Tokenizer
from charrnn.inference.chat import find_script
from charrnn.inference.form import HIDDEN, heading_regex, record_regex
from charrnn.inference.phrases import SHARE, MatchLengths, PhraseIndex, Phrases
from charrnn.inference.style import Style
from charrnn.inference.voice import VOICE, Voice

SMALL = {"rnn_size": 32, "batch_size": 10, "seq_length": 30, "seed": 1, "max_steps": 120}
WORDS = "sun moon rain wind stone river field cloud night morning bird tree road hill".split()  # noqa: SIM905


def trained(text, **options):
    return charrnn.train(data=write("t.txt", text), verbose=False, **SMALL | options).model


def phrase(rng, least, most):
    return " ".join(rng.choices(WORDS, k=rng.randint(least, most)))


def bonus_of(text, training_text, before="", rng=NO_NOISE):
    tokenizer = Tokenizer(sorted({*text, *training_text}))
    voice = Voice(Style(training_text, tokenizer).lexicon(tokenizer), before, 0.5, rng)
    state, total = voice.start, 0.0
    for char in text:
        total += voice.bias([state])[0, tokenizer.ids[char]]
        state, _ = voice.advance(state, tokenizer.ids[char], char)
    return total


def test_the_terms_of_a_word_s_letters_add_up_to_its_bonus():
    text = "the cat the car the cart " * 50 + "the carp "
    total = 300 + 2 + 1  # One more stands for the new words.
    for word, count in ("cat", 50), ("car", 50), ("the", 151):
        refund = VOICE.refund * np.log(VOICE.pivot * total / count)
        assert bonus_of(f"{word} ", text) == pytest.approx(refund)
    assert bonus_of("cats ", text) == pytest.approx(
        bonus_of("cat ", text)
    )  # Misspelling gains nothing.
    assert bonus_of("Cats ", text) == pytest.approx(bonus_of("cat ", text) + VOICE.new_name)


def test_each_search_favours_other_words_but_no_other_marks():
    text = story(3000)
    owls, stops = (
        [bonus_of(piece, text, rng=np.random.default_rng(seed)) for seed in range(200)]
        for piece in ("owl ", ".")
    )
    assert np.mean(owls) == pytest.approx(bonus_of("owl ", text), abs=0.3)
    assert np.std(owls) == pytest.approx(VOICE.spread, rel=0.2) and np.std(stops) < 1e-9


@given(st.text(f"ab \n{HIDDEN}", min_size=5, max_size=200), st.data())
def test_phrases_are_mixed_in_as_plain_counting_says(text, data):
    tokenizer, probs = Tokenizer([*"ab \n"]), np.array([0.1, 0.2, 0.3, 0.4])
    start = data.draw(st.integers(0, len(text)))
    sample = ("ba" + text[start : start + data.draw(st.integers(0, 12))]).replace(HIDDEN, "")
    phrases = Phrases(
        PhraseIndex(text, tokenizer, MatchLengths(2, 5, 8)), sample[:1], temperature=0.3
    )
    state = phrases.start
    for char in sample[1:]:
        state, _ = phrases.advance(state, tokenizer.ids[char], char)

    match = next(sample[i:] for i in range(len(sample) + 1) if sample[i:] in text)
    own, context = np.zeros(4), match[-5:]
    if 2 <= len(match) < 8:  # A longer match is on its way to a quotation.
        places = [i for i in range(len(text)) if text.startswith(context, i)]
        following = [text[i + len(context) :][:1] for i in places]
        own[:3] = [SHARE * following.count(char) / len(places) for char in "ab "]
    expected = [*(probs[:3] * (1 - own.sum()) + own[:3] * 0.6), 0.4]
    np.testing.assert_allclose(np.exp(phrases.revise([state], np.log([probs]))[0]), expected)


def test_samples_take_the_text_s_phrases_but_a_model_alone_does_not():
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghij", k=4)) for _ in range(120)]
    pairs = [f"{first} {second}" for first, second in zip(words[::2], words[1::2], strict=True)]
    model = trained(" ".join(rng.choices(pairs, k=700)), max_steps=20)
    model.export("alone.safetensors", public=True)
    with_text, alone = (
        sum(map(one.generate(n=400, seed=1).count, pairs))
        for one in (model, charrnn.load("alone.safetensors"))
    )
    assert with_text > 15 and alone < 3


def test_what_is_overused_costs_more_and_what_is_missing_less():
    text = story(3000)
    balanced, owls = text[:600], "The owl sees the owl.\n" * 25
    assert bonus_of("owl ", text, owls) + 2 < bonus_of("owl ", text, balanced)
    assert bonus_of("owl ", text, owls) + 4 < bonus_of("cat ", text, owls)
    assert bonus_of(" " * 20, text) < -50


def test_samples_use_words_as_often_as_the_text_and_all_differ():
    rng, weights = random.Random(0), np.arange(1, len(WORDS) + 1) ** -1.0
    lines = [" ".join(rng.choices(WORDS, weights, k=rng.randint(4, 12))) for _ in range(400)]
    model = trained("\n".join(lines), records="line", max_steps=200)
    samples = model.generate(num_samples=60, seed=1, allow_copies=True)

    def distance(texts):
        counts = Counter(" ".join(texts).split())
        return abs(
            [counts[word] / counts.total() for word in WORDS] - weights / weights.sum()
        ).sum()

    plain = model.generate(num_samples=60, seed=1, allow_copies=True, particles=1, temperature=0.5)
    assert distance(samples) < 0.2 < distance(plain)
    assert len(set(samples)) >= 55
    assert 0.75 < statistics.median(map(len, samples)) / statistics.median(map(len, lines)) < 1.3


def test_sharpening_fades_without_a_cliff_where_words_do_not_recur():
    rng = random.Random(0)
    names = ["".join(rng.choices("abcdefgh", k=6)) for _ in range(300)]
    tokenizer = Tokenizer([*"abcdefgh ", END], records=True)
    assert Style(END.join(names), tokenizer).repetitiveness == 0
    assert Style(END.join([*names, "a" * 41]), tokenizer).repetitiveness == 0
    assert Style(story(3000), tokenizer).repetitiveness == 1


@pytest.mark.parametrize(
    ("make", "right", "wrong"),
    [
        (lambda r: r.choice(WORDS).title() + r.choice(WORDS), "Roadie", ["roadie", ""]),
        (
            lambda r: "{},{}.".format(*("".join(r.choices("山水月花風", k=5)) for _ in range(2))),
            "山山山山山,水水水水水.",
            ["山山山山,水水水水水.", "山山山山山.水水水水水."],
        ),
        (
            lambda r: json.dumps({"id": r.randrange(999), "state": r.choice(["open", "shut"])}),
            '{"id": 12, "state": "shut"}',
            ['{"id": 12, "state": "shot"}', '{"id": 12}', "5}"],
        ),
    ],
    ids=["capital", "quatrain", "json"],
)
def test_what_nearly_all_records_share_is_inferred(make, right, wrong):
    rng = random.Random(0)
    records = [*(make(rng) for _ in range(150)), "an odd one"]
    regex = record_regex(records, sorted(set("".join([*records, right, *wrong]))))
    assert re.fullmatch(regex, right) and not any(re.fullmatch(regex, text) for text in wrong)


@pytest.mark.parametrize(
    ("headings", "right", "wrong"),
    [
        (["THE SUN\n", "THE MOON\n"], "THE RAIN\n", ["THE: SUN\n", "THE sun\n", "A SUN\n"]),
        (["Sonnet 1\n", "Sonnet 2\n"], "Sonnet 12\n", ["Sonnet\n", "Song 3\n"]),
        (["Act 1 The Sun\n", "Act 2 The Moon\n"], "Act 3 The Rain\n", ["Act 3 the rain\n"]),
        (["Recipe\n"] * 2, "Recipe\n", ["recipe\n"]),
        (["PART 1\n", "PART 2\n"], "PART 12\n", ["PART two\n"]),
        (["Song of Rain\n", "Out of Doors\n"], "Sun of Stone\n", ["Sun was Stone\n", "Sun of\n"]),
        (["Some rain\n", "Our old road\n"], "Sun and stone\n", ["sun\n", "Sun on a red road\n"]),
    ],
)
def test_a_heading_has_the_letter_case_and_the_length_of_the_text_s(headings, right, wrong):
    regex = heading_regex(headings, string.ascii_letters)
    assert re.fullmatch(regex, right) and not any(re.fullmatch(regex, text) for text in wrong)


def test_a_wide_gap_after_a_title_does_not_make_it_a_section():
    text, tokenizer = poems(), Tokenizer(sorted(set(poems() + "()")))
    spaced = re.sub("(?<=\\w)\n\n", "\n(A song)\n\n\n", text)
    assert Style(spaced, tokenizer).sections == Style(text, tokenizer).sections


def test_a_sample_follows_the_end_of_a_section_whatever_its_last_line():
    text = poems().replace(".\n\n\n", ".\n\n(1914)\n\n\n").replace(",\n\n\n", ",\n\n(1914)\n\n\n")
    style = Style(text, Tokenizer(sorted(set(text))))
    assert style.context(np.random.default_rng(0), skips_heading=False).endswith("(1914)\n\n\n")


def test_even_a_barely_trained_model_keeps_the_form_unless_the_prompt_breaks_it():
    rng = random.Random(0)
    rows = [json.dumps({"what": phrase(rng, 1, 3), "n": rng.randrange(99)}) for _ in range(200)]
    model = trained("\n".join(rows), records="line", max_steps=40)
    assert all(
        [*json.loads(row)] == ["what", "n"] for row in model.generate(num_samples=10, seed=1)
    )
    assert model.generate("sun", seed=1, allow_copies=True).startswith("sun")


def poems(count=60):
    rng = random.Random(0)

    def poem():
        lines = (
            phrase(rng, 3, 5).capitalize() + rng.choice(",.") for _ in range(rng.randint(6, 9))
        )
        return f"{phrase(rng, 1, 2).title()}\n\n" + "\n".join(lines)

    return "\n\n\n".join(poem() for _ in range(count))


def test_a_book_of_poems_gives_one_poem_and_lines_leaves_its_heading_out():
    model = trained(poems(), max_steps=200)
    for text in [*model.generate(num_samples=4, seed=1), "".join(model.stream(seed=2))]:
        assert (
            re.fullmatch(r"[A-Z][\w ]+\n\n([A-Z].+\n+){2,}[A-Z].+", text) and "\n\n\n" not in text
        )
    for text in model.generate(num_samples=4, seed=1, lines=3):
        assert len([line for line in text.split("\n") if line]) == 3
        assert not re.search(r"(?m)^[A-Z]\w+( [A-Z]\w+)?\n\n", text)  # a heading


def play(layout="{}.  {}.\n\n"):
    rng, turns = random.Random(0), []
    for _ in range(40):
        turns += rng.sample(["Ann", "Bob", "Lady Cy", "Dee", "Eve", "Flo"], 2) * 6
    return "".join(layout.format(name, phrase(rng, 3, 9).capitalize()) for name in turns)


@pytest.mark.parametrize("layout", ["{}.  {}.\n\n", "{}:\n{}.\n\n", "{}: {}\n"])
def test_the_turns_of_a_script_are_found(layout):
    script = find_script(play(layout))
    assert len(script.order) == 480 and "Lady Cy" in script.speakers
    assert layout.startswith("{}" + script.mark) and layout.endswith(script.gap)
    assert find_script(story(3000).replace("\n", " Yes.\n\n")[:200] + poems()) is None


def test_a_play_gives_a_scene_whose_speakers_can_be_named(cli, refused):
    cli("train", "--data", write("t.txt", play()), *flags(**SMALL))
    model, answers = charrnn.load(), []
    for text in model.generate(num_samples=6, seed=1):
        names = [turn.partition(".  ")[0] for turn in text.split("\n\n")]
        assert {*names} <= {*model.speakers} and text.split("\n\n")[-1].partition(".  ")[2]
        answers += [first == third for first, third in zip(names, names[2:], strict=False)]
    assert statistics.mean(answers) > 0.6

    scene = cli("sample", "--cast", "eve", "Lady", "--seed", 1).out
    assert {turn.partition(".")[0] for turn in scene.strip().split("\n\n")} == {"Eve", "Lady Cy"}
    assert "Its speakers are" in refused("sample", "--cast", "Zed")
    reply = cli("sample", "--speaker", "Bob", "--prime", "Rain?", "--seed", 1).out
    assert reply.strip() and "\n\n" not in reply


def test_lengths_and_prompts_by_line_on_continuous_text(cli, refused):
    rng = random.Random(0)
    model = trained(" ".join(phrase(rng, 2, 7).capitalize() + "." for _ in range(600)))
    for text in model.generate("Sun ", num_samples=5, min_length=60, max_length=100, seed=1):
        assert 60 <= len(text) <= 100 and text.endswith(".")
    assert len(model.generate(min_length=700, seed=1)) >= 700
    assert "-n" in refused("sample", "--max_length", 50, "-n", 20)
    assert "play" in refused("sample", "--cast", "Ann")

    prompts = write("prompts.txt", "Sun \r\n\r\nRain and\r\n")
    out = cli("sample", "--prime_file", prompts, "--per_line", "--max_length", 60, "--json").out
    first, second = (json.loads(line)["text"] for line in out.splitlines())
    assert first.startswith("Sun ") and second.startswith("Rain and")


def test_a_gap_does_not_join_two_words_with_an_apostrophe():
    model = charrnn.LanguageModel(random_model(chars="abcd '."))
    with pytest.raises(charrnn.CharRNNError):
        model.generate(template="a ___.", include=["abcd", "dcba"])


def test_verse_takes_the_text_s_own_mark_between_lines():
    rng = random.Random(0)
    halves = ["".join(rng.choices("山水月花風", k=5)) for _ in range(400)]
    lines = (f"{a}\uff0c{b}\u3002" for a, b in zip(halves[::2], halves[1::2], strict=True))
    model = trained("\n".join(lines), records="line", max_steps=60)
    poem = model.generate(syllables=5, seed=1, allow_copies=True)
    assert re.fullmatch(r"(\w{5}[\uff0c\u3002]){3}\w{5}\u3002?", poem)


def test_a_record_that_differs_only_in_case_is_not_novel():
    names = ["Ab", "aB", "ba", "Ba", "bb"] * 20
    model = trained("\n".join(names), records="line", max_steps=1, seq_length=5)
    assert model.generate(pattern="[aAbB]{2}", novel=True, seed=1).lower() == "aa"


def test_the_hint_for_lists_names_an_end_mark(cli):
    data = write("t.txt", "A message.\n<|endoftext|>\n" * 9)
    assert '--record_separator "<|endoftext|>"' in "".join(cli("prepare", "--data", data)[1:])


def test_a_labelled_model_works_with_a_text_that_has_no_labels():
    rng = random.Random(0)
    texts = [phrase(rng, 3, 6) for _ in range(100)]
    model = charrnn.train(texts=texts, labels=[*"ab"] * 50, verbose=False, **SMALL).model
    model.export("alone.safetensors", public=True)
    data = write("t.txt", "\n".join(texts))
    assert charrnn.load("alone.safetensors").generate(label="a", data=data, seed=1).label == "a"


def test_long_records_are_not_aligned():
    assert record_regex(["0,1," * 500] * 100, "01,") is None


def test_no_line_is_lifted_from_poems_in_ideographs():
    rng, chars = random.Random(0), [chr(0x4E00 + offset) for offset in range(1100)]
    lines = ["".join(rng.choices(chars, k=5)) for _ in range(1600)]
    records = (f"{a}\uff0c{b}\u3002" for a, b in zip(lines[::2], lines[1::2], strict=True))
    model = trained("\n".join(records), records="line", max_steps=20)
    samples = "".join(model.generate(num_samples=20, seed=1))
    assert sum(line in samples for line in lines) <= 1
