"""Words for the differences that the eye misses, such as a trailing space or a Cyrillic letter for a Latin one."""

import unicodedata
from collections.abc import Iterator
from itertools import zip_longest

from tallyhook_shared.domain.cases import Case


def hidden_differences(case: Case) -> Iterator[str]:
    """Describe each field whose first difference is a space or a character outside ASCII, or does not show at all."""
    for each in case.differences:
        pairs = enumerate(zip_longest(each["saved"], each["reported"], fillvalue=""), 1)
        place, pair = next(((place, pair) for place, pair in pairs if pair[0] != pair[1]), (0, ("", "")))
        if not place:
            yield f"The two values of {each['field']} read the same here: their JSON types differ, or they were cut."
        elif each["saved"] and each["reported"] and any(one.isspace() or not one.isascii() for one in pair):
            ours, theirs = map(_describe, pair)
            yield f"In {each['field']}, character {place} is {ours} in the first value, and {theirs} in the second."


def _describe(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip() if character else "missing"
