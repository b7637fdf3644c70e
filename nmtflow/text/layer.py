"""The one way from a user's text to a model's, for training, scoring, translating and serving."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import regex

from nmtflow.corpus.languages import UNSPACED, base_language
from nmtflow.corpus.lines import tidy
from nmtflow.text import spacing
from nmtflow.text.access_keys import take_access_key, without_access_key
from nmtflow.text.attempts import RESERVED, Attempt, Sentence
from nmtflow.text.casing import in_capitals, recase
from nmtflow.text.characters import SPACED_LETTER, familiar, familiar_quotes, normalize
from nmtflow.text.glossary import Glossary
from nmtflow.text.layout import split_runs
from nmtflow.text.marks import assign_marks
from nmtflow.text.numbers import hide_numbers_and_codes
from nmtflow.text.profile import Profile
from nmtflow.text.protection import hide_shapes
from nmtflow.text.sentences import cut_further, cut_to_fit, inner_range, split_sentences
from nmtflow.text.spans import ANY_KEY, KEY, Role, Span, Spans

Piece = str | Sentence  # text that is copied, or a sentence for the model
Cutter = Callable[[str], list[str]]
_LETTER = regex.compile(r"\p{L}")
_WORD_OR_CHARACTER = regex.compile(rf"(?V1){SPACED_LETTER}++|[^\s{ANY_KEY}]\p{{M}}*+")
_SENTENCE_END = regex.compile(r"\s*[\p{Sentence_Terminal}…]")


@dataclass
class TextLayer:
    languages: tuple[str, str]
    profile: Profile
    knows_marks: bool
    glossary: Glossary = field(default_factory=Glossary)

    def __post_init__(self) -> None:
        self.source_language, self.target_language = map(base_language, self.languages)

    def split(self, text: str, size: Callable[[str], int], room: int) -> list[Piece]:
        """A text without fenced code, as sentences of at most `room` tokens and what is copied around them."""
        tag, line = self._take_tag(text)
        line, access_key = take_access_key(line, self.profile)
        room -= size(tag) if tag else 0
        spans = Spans()
        line = normalize(hide_shapes(line, spans, self.glossary.patterns))

        def size_with_marks(text: str) -> int:
            return size(KEY.sub("", text)) + len(KEY.findall(text)) if spans else size(text)

        pieces: list[Piece] = []
        for place, run in enumerate(split_runs(line, spans)):
            if place % 2:
                pieces.append(spans.reveal(run))
            else:
                pieces += self._split_run(run, spans, lambda sentence: cut_to_fit(sentence, size_with_marks, room))
        sentences = [piece for piece in pieces if isinstance(piece, Sentence)]
        if access_key and not sentences:
            return [text]
        for sentence in sentences:
            sentence.tag = tag
            sentence.access_key, access_key = access_key, ""
        return pieces

    def split_raw(self, line: str, size: Callable[[str], int], room: int) -> list[str]:
        """The parts of a line for the raw model, which only cuts what is too long."""
        line = tidy(line)
        if size(line) <= room:
            return [line] if line else []
        sentences = split_sentences(line, self.source_language)
        return cut_further(sentences, lambda sentence: cut_to_fit(sentence, size, room))[::2]

    def passages(self, text: str) -> list[str]:
        """Cuts a text without fenced code after each sentence, and at the layout between them."""
        tag, line = self._take_tag(text)
        spans = Spans()
        passages = []
        for place, run in enumerate(split_runs(hide_shapes(line, spans, self.glossary.patterns), spans)):
            if place % 2:
                passages.append(spans.reveal(run))
                continue
            pieces = split_sentences(run, self.source_language)
            gaps = [*map(self.gap, pieces[1::2]), ""]
            passages += [tag + spans.reveal(part) + gap for part, gap in zip(pieces[::2], gaps, strict=True) if part]
        return passages

    def pair(self, source: str, target: str) -> tuple[str, str]:
        """A tidy pair as a model learns and scores it: a span that both sides have becomes a mark."""
        given = source, target
        tag, source = self._take_tag(source)
        source, access_key = take_access_key(source, self.profile)
        if access_key:
            target = without_access_key(target, access_key)
        spans = Spans()
        source = self._in_familiar_characters(normalize(hide_shapes(source, spans)))
        if not in_capitals(source):  # its target is in capitals too
            source = recase(source, self.profile, self.source_language)
        target = normalize(RESERVED.sub("", target))
        if spans and self.knows_marks:
            source, target = _mark_shared_spans(spacing.around_whole_words(source), target, spans)
        else:
            source = spans.reveal(source)
        return given if (source, target) == given else (tag + tidy(source), tidy(target))

    def gap(self, source_gap: str = " ") -> str:
        """Between the translations of two sentences."""
        return "" if self.target_language in UNSPACED else source_gap or " "

    def _take_tag(self, text: str) -> tuple[str, str]:
        if text.startswith("<"):
            tag, space, rest = text.partition(" ")
            if tag in self.profile.tags and space and f"</{tag[1:]}" not in rest:
                return tag + space, rest.lstrip(" ")
        return "", text

    def _split_run(self, run: str, spans: Spans, cut: Cutter) -> list[Piece]:
        run = self.glossary.hide_terms(spacing.around_whole_words(run) if spans else run, spans)
        run = hide_numbers_and_codes(run, spans, self.languages)
        pieces: list[Piece] = []
        for place, sentence in enumerate(split_sentences(run, self.source_language)):
            pieces += [self.gap(sentence)] if place % 2 else self._split_sentence(sentence, spans, cut)
        return pieces

    def _split_sentence(self, sentence: str, spans: Spans, cut: Cutter) -> list[Piece]:
        usual = recase(sentence, self.profile, self.source_language)
        shouts = usual != sentence and in_capitals(sentence)
        if self.profile.unseen.search(KEY.sub("", usual) if spans else usual):
            usual = self._hide_unseen(self._in_familiar_characters(usual), spans)
        if not _LETTER.search(usual):
            return [_copied(sentence, spans)]
        pieces: list[Piece] = []
        for place, part in enumerate(cut(usual)):
            pieces += [self.gap(part)] if place % 2 else _peeled(part, spans, shouts)
        return pieces

    def _in_familiar_characters(self, text: str) -> str:
        if not self.profile.unseen.search(text):
            return text
        alphabet = self.profile.alphabet
        return self.profile.unseen.sub(lambda unseen: familiar(unseen[0], alphabet), familiar_quotes(text, alphabet))

    def _hide_unseen(self, text: str, spans: Spans) -> str:
        """A word with a letter that the model never saw is a name to it, and any other such character a symbol."""
        unseen = self.profile.unseen

        def hide(match: regex.Match) -> str:
            word = match[0]
            if not unseen.search(word):
                return word
            if not unseen.search(word.lower()) and word.lower() in self.profile.forms:
                return word.lower()
            return spans.hide(Span(Role.WORD if word[0].isalpha() else Role.SYMBOL, word))

        return _WORD_OR_CHARACTER.sub(hide, text)


def _copied(text: str, spans: Spans) -> str:
    """Text without words needs no model, but its terms are still translated."""

    def output(key: re.Match[str]) -> str:
        span = spans[key[0]]
        return span.text if span.role is Role.NUMBER else span.output

    return KEY.sub(output, text)


def _peeled(text: str, spans: Spans, shouts: bool) -> list[Piece]:
    if not _LETTER.search(text):
        return [_copied(text, spans)]
    start, end = inner_range(text, spans)
    if (start, end) == (0, len(text)):
        return [Sentence(text, spans, in_capitals=shouts)]
    after = spans.reveal(text[end:])
    sentence = Sentence(text[start:end], spans, in_capitals=shouts, ends_outside=bool(_SENTENCE_END.match(after)))
    return [spans.reveal(text[:start]), sentence, after]


def _mark_shared_spans(source: str, target: str, spans: Spans) -> tuple[str, str]:
    sentence = Sentence(source, spans)
    candidates = {key: spans[key].text for key in sentence.keys if spans[key].role is not Role.FRAME}
    places, _ = Attempt(sentence, shown=candidates).find(target)
    for opening, closing in sentence.order.pairs.items():
        if opening not in places or closing not in places:
            places.pop(opening, None)
            places.pop(closing, None)
    for key in sorted(places, key=places.__getitem__, reverse=True):
        start, end = places[key]
        target = target[:start] + key + target[end:]
    source = KEY.sub(lambda key: key[0] if key[0] in places else RESERVED.sub("", spans[key[0]].text), source)
    marks = assign_marks([key for key in sentence.keys if key in places], sentence.order.pairs)
    source, target = (KEY.sub(lambda key: marks[key[0]], spacing.for_the_model(side)) for side in (source, target))
    return source, target
