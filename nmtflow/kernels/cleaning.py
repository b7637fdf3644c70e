"""From text to the ids of its stems, and from pairs' evidence to the stretches that have slipped."""

import numpy as np
from numpy import ndarray as Array

from nmtflow.kernels.compiling import inner, serial

# The columns of the table of characters, and their kinds.
KIND, FOLDED, WEIGHT = 0, 1, 2
SPACE, SIGN, LETTER, UNSPACED, IGNORED = range(5)
STEM_WEIGHT = 30  # a stem ends where its letters weigh this much
END = 0  # the id after each sentence
_LINE_END = 10


@inner
def _decode(text: Array, place: int) -> tuple[int, int]:
    """The code point there, and the place of the next."""
    code = np.int64(text[place])
    if code < 0x80:
        return code, place + 1  # type: ignore[return-value]
    size = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    code &= 0xFF >> (size + 1)
    for offset in range(1, size):
        code = (code << 6) | (text[place + offset] & 0x3F)
    return code, place + size  # type: ignore[return-value]


@inner
def _stem(text: Array, place: int, characters: Array, kind: int) -> tuple[int, int]:
    """The hash of the stem that starts there, and where the next word starts if the script has spaces."""
    key = weight = 0
    while True:
        code, following = _decode(text, place)
        code = min(code, len(characters) - 1)
        if characters[code, KIND] == kind:
            if weight < STEM_WEIGHT:
                key = ((key ^ (key >> 29)) + characters[code, FOLDED]) * 0x2545F4914F6CDD1D
                weight += characters[code, WEIGHT]
            elif kind == UNSPACED:
                return key, place
        elif characters[code, KIND] != IGNORED:
            return key, place
        place = following


@serial
def stem_ids(text: Array, characters: Array, size: int) -> Array:
    """For UTF-8 in which each line has its end. Without spaces, a stem starts at every character.

    Ids are hashes from 1 to `size` - 1.
    """
    ids = np.empty(len(text), np.int32)
    place = count = 0
    while place < len(text):
        code, following = _decode(text, place)
        kind = characters[min(code, len(characters) - 1), KIND]
        if code == _LINE_END:
            ids[count] = END
            count += 1
        elif kind != SPACE and kind != IGNORED:
            if kind == SIGN:
                key = (code if code >= len(characters) else characters[code, FOLDED]) * 0x2545F4914F6CDD1D
            else:
                key, word_end = _stem(text, place, characters, kind)
                following = word_end if kind == LETTER else following
            ids[count] = 1 + ((((key >> 32) & 0xFFFFFFFF) * (size - 1)) >> 32)
            count += 1
        place = following
    return ids[:count].copy()


@serial
def slipped(gains: Array, switch_cost: float) -> Array:
    """Viterbi over two states. `gains` says how much likelier, in nats, each pair is in a slipped stretch."""
    lead = np.empty(len(gains))  # of the best path that ends in a stretch, over the best that does not
    before = -switch_cost
    for number in range(len(gains)):
        lead[number] = before + gains[number]
        before = min(max(lead[number], -switch_cost), switch_cost)
    states = np.empty(len(gains), np.bool_)
    inside = False
    for number in range(len(gains) - 1, -1, -1):
        inside = lead[number] > (-switch_cost if inside else switch_cost)
        states[number] = inside
    return states
