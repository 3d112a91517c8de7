"""Which characters words are made of."""

import re
import unicodedata
from functools import cache

APOSTROPHES = "'\u2019"
_UNSPACED = re.compile("CJK|IDEOGRAPHIC|HIRAGANA|KATAKANA|THAI|LAO|KHMER|MYANMAR|TIBETAN")


def is_letter(char: str) -> bool:
    return len(char) == 1 and (
        char.isalnum() or char == "_" or unicodedata.category(char)[0] == "M"
    )


@cache
def is_unspaced(char: str) -> bool:
    return is_letter(char) and bool(_UNSPACED.search(unicodedata.name(char, "")))
