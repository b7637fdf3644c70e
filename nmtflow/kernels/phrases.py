"""Finds the parts of aligned pairs that translate each other. B is pairs, S and T their sides' positions.

Sentences end at their EOS. `links` [B, S] has the target position that each source position is linked with, or -1.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from nmtflow.kernels.compiling import inner, serial
from nmtflow.tokens import EOS


class Tokens(NamedTuple):
    """One language's side of a batch, and what each of its ids is."""

    ids: Array
    begins_word: Array
    in_word: Array  # letters or digits, and no punctuation


@inner
def _length(ids: Array) -> int:
    length = 0
    while ids[length] != EOS:
        length += 1
    return length


@serial
def cut_points(source: Tokens, target: Tokens, links: Array) -> Array:
    """[B, S]: if a pair can be cut before this source position, before which target position. Otherwise 0.

    No link crosses a cut, and one touches it.
    """
    cuts = np.zeros(links.shape, np.int64)
    lowest_after = np.empty(links.shape[1] + 1, np.int64)
    for row in range(len(links)):
        length = _length(source.ids[row])
        target_length = _length(target.ids[row])
        lowest_after[length] = target_length
        for place in range(length - 1, -1, -1):
            linked = links[row, place] if links[row, place] >= 0 else target_length
            lowest_after[place] = min(lowest_after[place + 1], linked)
        highest_before = -1
        last_cut = 0
        for place in range(1, length):
            highest_before = max(highest_before, links[row, place - 1])
            if highest_before >= lowest_after[place] or not source.begins_word[source.ids[row, place]]:
                continue
            cut = 0
            if links[row, place] == lowest_after[place]:
                cut = lowest_after[place]
            elif links[row, place - 1] == highest_before:
                cut = highest_before + 1
            if last_cut < cut < target_length and target.begins_word[target.ids[row, cut]]:
                cuts[row, place] = last_cut = cut
    return cuts


@inner
def _word_at(side: Tokens, row: int, place: int) -> tuple[int, int]:
    """Its start and end. It is empty for punctuation, and for a word that leans on another, as in l'eau."""
    ids = side.ids[row]
    start = place
    while start and side.in_word[ids[start]] and not side.begins_word[ids[start]]:
        start -= 1
    if not (side.in_word[ids[start]] and side.begins_word[ids[start]]):
        return place, place
    end = place + 1
    while side.in_word[ids[end]] and not side.begins_word[ids[end]]:
        end += 1
    return start, end


@serial
def word_pairs(source: Tokens, target: Tokens, links: Array, is_common: Array) -> Array:
    """Words that are linked with each other and with nothing else, without the source's common ones.

    Each is a row of: its pair, its start and end in the source, and those in the target.
    """
    found = np.empty((links.size, 5), np.int64)
    count = 0
    for row in range(len(links)):
        end = 0
        for place in range(_length(source.ids[row])):
            if place < end or links[row, place] < 0:
                continue
            start, end = _word_at(source, row, place)
            target_start, target_end = _word_at(target, row, links[row, place])
            is_fit = end > start and target_end > target_start
            if end == start + 1 and is_common[source.ids[row, start]]:
                is_fit = False
            for other in range(links.shape[1]):
                if links[row, other] >= 0 and (start <= other < end) != (
                    target_start <= links[row, other] < target_end
                ):
                    is_fit = False
            if is_fit:
                found[count] = row, start, end, target_start, target_end
                count += 1
    return found[:count]
