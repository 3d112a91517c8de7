import itertools
import re
from collections import Counter

import pytest
from helpers import classic_model, saved
from hypothesis import example, given, settings
from hypothesis import strategies as st

from charrnn import CharRNNError, LanguageModel
from charrnn.inference.constraints.regex import START, compile_dfa

CHARS = "abÉ \n"
TEXT = LanguageModel(classic_model(chars=CHARS))
RECORDS = LanguageModel(classic_model(chars=CHARS, records=[]))
SHORT = ["".join(chars) for n in range(5) for chars in itertools.product(CHARS, repeat=n)]

PIECES = st.sampled_from(r"a b é z . [ab] [^a] \w \s \W \n \b \B ^ $ \Z".split())  # noqa: SIM905
PATTERNS = st.builds(
    str.__add__,
    st.sampled_from(["", "(?i)", "(?s)", "(?m)", "(?a)"]),
    st.recursive(
        PIECES,
        lambda inner: st.one_of(
            st.lists(inner, min_size=2, max_size=3).map("".join),
            st.builds("({}|{})".format, inner, inner),
            st.builds(
                "({}){}".format, inner, st.sampled_from(["*", "+", "?", "*?", "{2}", "{1,3}"])
            ),
        ),
        max_leaves=6,
    ),
)


def matches(pattern, text):
    """Python also matches `$` before a final line break, but we never generate that."""
    return re.fullmatch(pattern if "(?m)" in pattern else pattern.replace("$", r"\Z"), text)


@settings(max_examples=120)
@given(PATTERNS)
def test_the_dfa_accepts_exactly_what_python_matches(pattern):
    table, accepts, class_of, _ = compile_dfa(pattern, CHARS)
    for text in SHORT:
        state = START
        for char in text:
            state = table[state, class_of[CHARS.index(char)]]
        assert accepts[state] == bool(matches(pattern, text)), text


@settings(max_examples=120)
@given(
    PATTERNS,
    st.sampled_from(["", "", "a", "b "]),
    st.sampled_from([{}, {"temperature": 9}, {"top_k": 1}, {"top_p": 0.5}, {"beam_width": 4}]),
)
def test_a_match_is_generated_whenever_one_exists(pattern, prompt, options):
    can_be_met = any(matches(pattern, text) for text in SHORT if text.startswith(prompt))
    count = 1 if "beam_width" in options else 6
    try:
        texts = TEXT.generate(
            prompt, 4 - len(prompt), num_samples=count, pattern=pattern, **options
        )
    except CharRNNError:
        assert not can_be_met
        return
    assert all(re.fullmatch(pattern, text) and text.startswith(prompt) for text in texts)
    assert max(map(len, texts)) <= 4


def matches_a_short_record(pattern):
    return not matches(pattern, "") and any(matches(pattern, text) for text in SHORT)


# Hypothesis does not count filtered examples, and it fails if too few examples are left.
@given(PATTERNS.filter(matches_a_short_record))
@example(r"(a|É)+ b")
def test_every_record_matches_at_the_first_attempt(pattern):
    # Greedy sampling has no second attempt.
    for count, options in (1, {"sample": 0}), (10, {"temperature": 3}):
        texts = RECORDS.generate(pattern=pattern, max_length=4, num_samples=count, **options)
        assert len(texts) == count
        assert all(re.fullmatch(pattern, text) for text in texts)


def test_lookahead_approximates_the_distribution_of_the_matches():
    model, pattern = LanguageModel(classic_model(chars="abc", records=[], size=4)), "[abc]{1,4}cb"
    every = ("".join(chars) for n in range(3, 7) for chars in itertools.product("abc", repeat=n))
    wanted = [text for text in every if re.fullmatch(pattern, text)]
    probs = [2.718281828**score.log_prob for score in model.score(wanted)]
    counts = Counter(model.generate(pattern=pattern, num_samples=4000, seed=0))
    gaps = (counts[text] / 4000 - p / sum(probs) for text, p in zip(wanted, probs, strict=True))
    assert sum(map(abs, gaps)) / 2 < 0.15


def test_continuous_text_is_as_long_as_the_pattern_allows():
    def lengths(pattern):
        return set(map(len, TEXT.generate(n=40, pattern=pattern, num_samples=60, seed=0)))

    assert lengths("[^a]*") == {40}
    assert lengths("(?s).{7}") == {7}
    assert lengths("(ab ){3,}") == {39}
    assert len(lengths("[abÉ]+")) > 1 and max(lengths("[abÉ]+")) < 40  # This is one word.


def test_stop_and_lines_come_only_where_the_pattern_is_met():
    for text in TEXT.generate(pattern="(?s).*É.*ab", stop="ab", num_samples=20):
        assert "É" in text and text.index("ab") == len(text) - 2
    for text in TEXT.generate(pattern=r"(b[^\n]*a\n)+", lines=3, num_samples=20):
        assert re.fullmatch(r"(b[^\n]*a\n){3}", text)
    assert set(RECORDS.generate(pattern="ab?É+", stop="É", num_samples=30)) <= {"aÉ", "abÉ"}


def test_stream_and_generate_give_the_same_match():
    options = {"n": 30, "pattern": "(?s).*ab[ab]*", "seed": 3}
    sample = TEXT.generate("b", **options)
    assert "".join(TEXT.stream("b", **options)) == sample
    assert sample.log_prob == pytest.approx(TEXT.score(sample).log_prob, abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["a(b"], "not a regular expression"),
        (["a{99999999999}"], "not a regular expression"),
        (["(" * 5000 + ")" * 5000], "not a regular expression"),
        ([r"(a)\1"], "backreference"),
        (["(?!a).*"], "lookahead"),
        ([".*a.{30}"], "too large"),
        (["((){9999}){9999}"], "too large"),
        (["(a?){4000}"], "too large"),
        (["Ab"], "'A' (try 'a')"),
        (["a^b"], "matches nothing"),
        (["a+", "--prime", "b"], "begins with the prompt"),
        (["a{600}"], "-n 600"),
        (["aba", "--stop", "b"], "--stop and --pattern"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_impossible_pattern_is_refused_with_the_reason(refused, flags, message):
    saved(classic_model(chars=CHARS))
    assert message in refused("sample", "--pattern", *flags)


def test_a_change_in_the_private_parts_of_re_gives_a_clear_error(monkeypatch):
    monkeypatch.delattr("re._compiler._combine_flags")
    with pytest.raises(CharRNNError, match="private parts of the re module"):
        compile_dfa("a", CHARS)


@pytest.mark.parametrize("regex", [r"a$\n", r"a$\na", r"a$\s*", r"(?m)a$\na", r"(a$\n)+", r"a\Z\n"])
def test_a_dollar_also_matches_before_a_final_line_break(regex):
    table, accepts, class_of, _ = compile_dfa(regex, "a\n")
    for length in range(5):
        for text in itertools.product("a\n", repeat=length):
            state = START
            for char in text:
                state = table[state, class_of["a\n".index(char)]]
            assert accepts[state] == bool(re.fullmatch(regex, "".join(text)))
