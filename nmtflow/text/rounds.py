"""Translates lines with any model, in rounds: a sentence whose spans the model has lost is tried again."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from nmtflow.text.attempts import Attempt, Sentence
from nmtflow.text.layer import Piece, TextLayer
from nmtflow.text.layout import Fences
from nmtflow.text.placing import Alignment


class Translation(NamedTuple):
    text: str
    log_probability: float


class Answer(NamedTuple):
    text: str
    log_probability: float
    align: Callable[[], Alignment]  # called only for a repair


class Model(Protocol):
    room: int  # the most tokens in a source

    def size(self, text: str) -> int:
        """In tokens."""

    def answer(self, attempts: list[Attempt]) -> list[list[Answer]]:
        """For each attempt's source, best first."""


def translate_lines(
    lines: Sequence[str], layer: TextLayer, model: Model, fences: Fences | None
) -> list[list[Translation]]:
    """Without `fences`, the lines are separate texts."""
    pieces = [split_line(line, layer, model, fences or Fences()) for line in lines]
    sentences = [piece for line in pieces for piece in line if isinstance(piece, Sentence)]
    translations = iter(_translate_sentences(sentences, layer, model))
    return [_assembled(line, translations) for line in pieces]


def split_line(line: str, layer: TextLayer, model: Model, fences: Fences) -> list[Piece]:
    pieces: list[Piece] = []
    for text, is_code in fences.split(line):
        pieces += [text] if is_code else layer.split(text, model.size, model.room)
    return pieces


def fitting_attempts(sentence: Sentence, layer: TextLayer, model: Model) -> list[Attempt]:
    """Without those that a long address or number would make too long for the model."""
    *earlier, last = sentence.attempts(layer.knows_marks)
    return [attempt for attempt in earlier if model.size(attempt.source) <= model.room] + [last]


def _translate_sentences(sentences: list[Sentence], layer: TextLayer, model: Model) -> list[list[Translation]]:
    untried = {number: fitting_attempts(sentence, layer, model) for number, sentence in enumerate(sentences)}
    translations: list[list[Translation]] = [[] for _ in sentences]
    while untried:
        numbers = list(untried)
        attempts = [untried[number].pop(0) for number in numbers]
        for number, attempt, answers in zip(numbers, attempts, model.answer(attempts), strict=True):
            if attempt.shown:
                answers = [answer._replace(text=_corrected(attempt, answer)) for answer in answers]
            if all(attempt.has_kept(answer.text) for answer in answers):
                del untried[number]
                for text, log_probability, align in answers:
                    finished = attempt.finish(text, layer.target_language, align)
                    translations[number].append(Translation(finished, log_probability))
    return translations


def _corrected(attempt: Attempt, answer: Answer) -> str:
    return attempt.with_number(attempt.with_terms(answer.text, answer.align))


def _assembled(pieces: list[Piece], translations: Iterator[list[Translation]]) -> list[Translation]:
    """A line's n-th best translation is made of the n-th best of each of its sentences."""
    if len(pieces) == 1 and isinstance(pieces[0], Sentence):
        return next(translations)
    choices = {place: next(translations) for place, piece in enumerate(pieces) if isinstance(piece, Sentence)}
    assembled = []
    for rank in range(min(map(len, choices.values()), default=1)):
        texts = [piece if isinstance(piece, str) else choices[place][rank].text for place, piece in enumerate(pieces)]
        log_probability = sum((own[rank].log_probability for own in choices.values()), 0.0)
        assembled.append(Translation("".join(texts), log_probability))
    return assembled
