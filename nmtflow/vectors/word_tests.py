"""Scores vectors on analogy and similarity files. Case is ignored, as is usual for these tests."""

import logging
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from nmtflow.corpus.lines import read_lines
from nmtflow.errors import NmtflowError
from nmtflow.vectors.table import WordVectors

_TITLE_LINES = 5
log = logging.getLogger(__name__)


def evaluate_vectors(vectors: WordVectors, path: Path) -> dict[str, Any]:
    """Lines of four words are analogies; lines of two words and a number are similarities."""
    rows = {label.lower(): row for row, label in reversed(list(enumerate(vectors.labels)))}
    entries = _entries(path)
    analogies = len(entries[0]) == 4
    known = [entry for entry in entries if all(word in rows for word in entry[: 4 if analogies else 2])]
    report = {"items": len(entries), "coverage": round(len(known) / len(entries), 4)}
    if len(known) < (1 if analogies else 2):
        raise NmtflowError(f"the vectors know the words of too few items in {path}")
    if analogies:
        questions = np.array([[rows[word] for word in entry] for entry in known])
        same_word = np.array([rows[label.lower()] for label in vectors.labels])
        return report | {"accuracy": round(_accuracy(vectors.unit, questions, same_word), 4)}
    from scipy.stats import spearmanr

    cosines = [vectors.unit[rows[a]] @ vectors.unit[rows[b]] for a, b, _ in known]
    return report | {"spearman": round(float(spearmanr(cosines, [_number(entry[2]) for entry in known])[0]), 4)}


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def _entries(path: Path) -> list[list[str]]:
    entries: list[list[str]] = []
    for number, line in enumerate(read_lines(path), 1):
        separator = next((mark for mark in "\t;|," if mark in line), " ")
        cells = [
            cell for cell in (cell.strip().strip('"') for cell in re.split(re.escape(separator), line.lower())) if cell
        ]
        if not cells or cells[0].startswith((":", "#")):
            continue
        is_pair = len(cells) == 3 and math.isfinite(_number(cells[2]))
        is_analogy = len(cells) == 4 and math.isnan(_number(cells[3]))
        if len(entries) == 1 and len(entries[0]) == 4 and is_pair:  # that was a title of four words
            entries.clear()
        if (is_pair or is_analogy) and (not entries or len(cells) == len(entries[0])):
            entries.append(cells)
        elif not entries and number > _TITLE_LINES:
            break
        elif not entries:
            log.warning("%s: taking line %d for a title or header: %s", path, number, line[:60])
        else:
            raise NmtflowError(f"{path}, line {number}: expected {len(entries[0])} fields like the lines before it")
    if not entries:
        raise NmtflowError(f"{path} has neither lines of four words nor lines of two words and a number")
    return entries


def _accuracy(unit: np.ndarray, questions: np.ndarray, same_word: np.ndarray) -> float:
    right = 0
    for chunk in np.array_split(questions, -(-len(questions) * len(unit) // (1 << 24))):
        cosines = (unit[chunk[:, 1]] - unit[chunk[:, 0]] + unit[chunk[:, 2]]) @ unit.T
        for asked in chunk.T[:3]:
            cosines[same_word == asked[:, None]] = -np.inf
        right += int(np.sum(same_word[cosines.argmax(1)] == chunk[:, 3]))
    return right / len(questions)
