"""From the cache's characters to the tokens that a model reads."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from charrnn.corpus.corpus import Corpus, Splits
from charrnn.corpus.letters import APOSTROPHES
from charrnn.corpus.splitting import Split
from charrnn.corpus.streams import Stream, find_records
from charrnn.corpus.tokenizer import END, LABEL, SPELL, Tokenizer
from charrnn.corpus.word_tokenizer import WordTokenizer, cut_between_words, piece_pattern
from charrnn.options import DataOptions

DEFAULT_MOST_TOKENS = 10_000


def tokenizer_for(corpus: Corpus, split: Split, options: DataOptions) -> Tokenizer:
    """Words come from the training part alone. One that is seen only once is spelt out, which
    teaches the model what to expect of those that it has never seen."""
    chars = corpus.tokenizer
    if options.tokens == "char":
        return chars
    pattern, counts = re.compile(piece_pattern(chars.tokens)), Counter[str]()
    for text in _texts(split.streams(corpus).train, chars):
        counts.update(pattern.findall(text))
    del counts[END], counts[LABEL]
    most = options.max_vocab or DEFAULT_MOST_TOKENS
    ranked = counts.most_common(max(most - len(chars), most // 2))  # the rest are for spelling
    words = [word for word, count in ranked if count > 1 or word == ranked[0][0]]
    special = [token for token in chars.tokens if token[0] in (END, LABEL)]
    # A sign that is a token of its own is never spelt, unless it can be part of a word's too.
    signs = {word for word in words if len(pattern.findall(word * 2)) == 2} - {" ", *APOSTROPHES}
    spelt = [SPELL + each for each in chars.tokens if each not in signs and each not in special]
    return WordTokenizer([*words, *(spelt or [f"{SPELL} "]), *special], chars.has_records)


def splits_for(corpus: Corpus, split: Split, tokenizer: Tokenizer) -> Splits:
    """With that tokenizer's ids. The parts have the same text, whatever the tokens are."""
    splits = split.streams(corpus)
    if not tokenizer.has_words:
        return splits.renumbered(corpus.tokenizer, tokenizer)
    return Splits(*(_as_words(part, corpus.tokenizer, tokenizer) for part in splits))


def _as_words(part: Stream, chars: Tokenizer, words: Tokenizer) -> Stream:
    id_type = np.min_scalar_type(len(words))
    ids = np.concatenate([words.encode(text).astype(id_type) for text in _texts(part, chars)])
    if words.labels:  # the text had only their marks
        same = np.array([words.ids[each] if each[0] == LABEL else -1 for each in chars.tokens])
        labels = [each[each >= 0] for each in map(same.take, part.blocks())]
        ids[ids == words.encode(LABEL)[0]] = np.concatenate([np.empty(0, int), *labels])
    if words.end_id is None:
        return Stream(ids, chars_in_words=part.chars)
    records = find_records(ids[1:], words.end_id, 1 + bool(words.labels))
    return replace(records, chars_in_words=part.chars)


def _texts(part: Stream, chars: Tokenizer) -> Iterator[str]:
    return cut_between_words(map(chars.plain, part.blocks()))
