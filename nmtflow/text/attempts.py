"""The ways of showing a sentence's spans to a model, and of finding them in its answer.

The first attempt shows a model as much real text as it can be expected to keep. If a span is lost, the next
shows less. The last needs nothing of the model: whatever is missing is then put in by word alignment.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import regex

from nmtflow.corpus.lines import tidy
from nmtflow.text import spacing
from nmtflow.text.access_keys import with_access_key
from nmtflow.text.casing import capitalized, upper
from nmtflow.text.marks import ALL_MARKS, Order, assign_marks
from nmtflow.text.numbers import NUMBER, whole
from nmtflow.text.placing import Alignment, in_valid_order, place_missing, translation_of
from nmtflow.text.protection import SYNTAX, invented_syntax
from nmtflow.text.spans import ANY_KEY, ASIDES, KEY, Role, Spans, role_of

# For a model without marks: text that it is likely to copy.
_STAND_INS = {Role.WORD: ("X", "Y", "Z", "Q", "W", "K"), Role.NUMBER: ("12", "15", "13", "14", "17", "18")}
RESERVED = re.compile(f"[{ALL_MARKS}{ANY_KEY}]")
_KEY_BEFORE_A_STOP = re.compile(f" ([{ANY_KEY}])(?=[.,;:!?])")
_DIGIT = regex.compile(r"\d")
_FILLER = "\0"  # covers text that has been accounted for
_compiled = lru_cache(4096)(regex.compile)
Places = dict[str, tuple[int, int]]


@dataclass
class Sentence:
    text: str  # with its spans hidden
    spans: Spans
    tag: str = ""  # the source's, which goes before every sentence of its line
    in_capitals: bool = False
    access_key: str = ""
    ends_outside: bool = False  # its final punctuation is unknown to the model, and follows it

    def __post_init__(self) -> None:
        self.keys: list[str] = KEY.findall(self.text) if self.spans else []

    @cached_property
    def order(self) -> Order:
        return Order(self.keys, self.spans)

    def attempts(self, knows_marks: bool) -> list[Attempt]:
        if not self.keys:
            return [Attempt(self)]
        as_text = {key: self.spans[key].text for key in self.keys if role_of(key) not in ASIDES}
        if knows_marks:
            as_text = {key: text for key, text in as_text.items() if self.spans[key].pattern}
            markable = self._markable()
            some_marks = assign_marks([key for key in markable if key not in as_text], self.order.pairs)
            first = [Attempt(self, some_marks, as_text)]
            last = Attempt(self, assign_marks(markable, self.order.pairs))
        else:
            first = [Attempt(self, shown=as_text), Attempt(self, shown=self._stand_ins(list(as_text)))]
            last = Attempt(self)
        return [*first, last] if as_text else [last]

    def _markable(self) -> list[str]:
        """The others are left out, and placed afterwards."""
        # A mark would say nothing of an emoji, so the sentence is translated as it would be without it.
        left_out = {key for key in self.keys if role_of(key) is Role.SYMBOL and not self.spans[key].text.isascii()}
        pairs = self.order.pairs
        if any(self.order.parents[opening] for opening in pairs):  # tags inside tags confuse a model
            left_out |= {*pairs, *pairs.values()}
        return [key for key in self.keys if key not in left_out]

    def _stand_ins(self, keys: list[str]) -> dict[str, str]:
        unused = {role: [text for text in texts if text not in self.text] for role, texts in _STAND_INS.items()}
        return {key: unused[role_of(key)].pop(0) for key in keys if unused[role_of(key)]}


@dataclass
class Attempt:
    """A span that is in neither `marks` nor `shown` is left out."""

    sentence: Sentence
    marks: dict[str, str] = field(default_factory=dict)
    shown: dict[str, str] = field(default_factory=dict)  # as its own text, or as a stand-in

    @cached_property
    def source(self) -> str:
        """What the model is given."""
        return self._render(self.sentence.text) if self.sentence.keys else self.sentence.tag + self.sentence.text

    def with_number(self, answer: str) -> str:
        """If one number is missing and one other is there, the model has miscopied it, and it is corrected."""
        numbers = [key for key in self.shown if role_of(key) is Role.NUMBER and self.sentence.spans[key].pattern]
        if not numbers or not all(map(self._is_own_text, self.sentence.keys)):
            return answer
        found, rest = self.find(answer)
        missing = [key for key in numbers if key not in found]
        strays = list(NUMBER.finditer(rest)) if len(missing) == 1 else []
        if len(strays) != 1:
            return answer
        return answer[: strays[0].start()] + self.sentence.spans[missing[0]].output + answer[strays[0].end() :]

    def with_terms(self, answer: str, align: Callable[[], Alignment]) -> str:
        """Puts each missing term in place of the model's own word for it, which leaves the rest as fluent as it was."""
        sentence, spans = self.sentence, self.sentence.spans
        terms = [key for key in self.shown if spans[key].role is Role.WORD and spans[key].output != spans[key].text]
        if not terms or len(self.shown) < len(sentence.keys):  # other spans still need the alignment of this answer
            return answer
        found, _ = self.find(answer)
        missing = [key for key in terms if key not in found and self._is_own_text(key)]
        if not missing:
            return answer
        alignment = align()
        swaps = []
        for key in missing:
            end = len(self._render(sentence.text.partition(key)[0] + key))
            place = translation_of((end - len(spans[key].text), end), self.source, answer, alignment)
            if not place or answer[: place[0]].endswith(("'", "’")):  # l'eau: the article depends on the word
                return answer
            swaps.append((place, spans[key].output))
        for (start, end), term in sorted(swaps, reverse=True):
            answer = answer[:start] + (term if start else capitalized(term)) + answer[end:]
        return answer

    def has_kept(self, answer: str) -> bool:
        """Whether each span that was shown as text has come back, once."""
        if not self.shown:
            return True
        places, rest = self.find(answer)
        missing = [key for key in self.shown if key not in places]
        if not all(map(self._may_be_spelt_out, missing)):
            return False
        return not (missing and _DIGIT.search(rest))  # spelt out, but not changed

    def find(self, answer: str) -> tuple[Places, str]:
        """Where the spans are, and the answer with those places covered."""
        places: Places = {}
        rest = answer
        for pattern, keys in self._patterns().items():
            found = [match.span() for match in _compiled(pattern).finditer(rest)]
            if keys[0] in self.marks or len(found) == len(keys):
                places.update(zip(keys, found, strict=False))
                for start, end in found[: len(keys)]:
                    rest = rest[:start] + _FILLER * (end - start) + rest[end:]
        return places, rest

    def finish(self, answer: str, language: str, align: Callable[[], Alignment]) -> str:
        """The translation. It has each span once and in a valid order, whatever the model answered."""
        sentence = self.sentence
        outputs: dict[str, str] = {}
        if self._needs_no_change(answer):
            text = tidy(answer)
        else:
            text, outputs = self._with_keys(answer, align)
        if sentence.ends_outside:
            text = text.removesuffix(".").rstrip(" ")
        if sentence.access_key:
            text = with_access_key(text, sentence.access_key)
        if sentence.in_capitals:
            text = upper(text, language)
        return KEY.sub(lambda key: outputs[key[0]], text) if outputs else text

    def _needs_no_change(self, answer: str) -> bool:
        """So it is with most sentences: they have no spans, or only numbers that the model has kept."""
        spans = self.sentence.spans
        only_numbers = all(spans[key].pattern and role_of(key) is Role.NUMBER for key in self.sentence.keys)
        all_shown = all(map(self._is_own_text, self.sentence.keys))
        return only_numbers and all_shown and not RESERVED.search(answer) and not SYNTAX.search(answer)

    def _with_keys(self, answer: str, align: Callable[[], Alignment]) -> tuple[str, dict[str, str]]:
        """The answer with keys in place of its spans, and the text for each key."""
        sentence = self.sentence
        places, rest = self.find(answer)
        characters = list(answer)
        for start, end in [*self._intruders(rest), *places.values()]:
            characters[start:end] = [""] * (end - start)
        for opening, closing in sentence.order.pairs.items():
            if self._lost_their_words(opening, closing, places, answer):
                del places[opening], places[closing]
        keys = [key for key in sentence.keys if key in places or not self._may_be_spelt_out(key)]
        outputs = {key: sentence.spans[key].output for key in keys}
        for key, (start, end) in places.items():
            characters[start] = key
            if self._is_own_text(key) and not outputs[key].isupper():
                outputs[key] = answer[start:end]  # with the model's own separators, or a sentence's capital
        if missing := [key for key in keys if key not in places]:
            offsets = {key: len(self._render(sentence.text.partition(key)[0])) for key in missing}
            characters = place_missing(characters, answer, offsets, sentence.order.pairs, self.source, align())
        order = sentence.order if keys == sentence.keys else Order(keys, sentence.spans)
        text = in_valid_order(tidy("".join(characters)), order)
        return spacing.for_the_reader(text, sentence.text, sentence.spans), outputs

    def _render(self, text: str) -> str:
        carriers = self.marks | self.shown
        if any(role_of(key) in ASIDES for key in self.sentence.keys):
            text = spacing.for_the_model(text)
        text = _KEY_BEFORE_A_STOP.sub(lambda match: match[0] if match[1] in carriers else "", text)
        return self.sentence.tag + tidy(KEY.sub(lambda key: carriers.get(key[0], ""), text))

    def _is_own_text(self, key: str) -> bool:
        return self.shown.get(key) == self.sentence.spans[key].text

    def _may_be_spelt_out(self, key: str) -> bool:
        return self._is_own_text(key) and not self.sentence.spans[key].required

    def _patterns(self) -> dict[str, list[str]]:
        """Each pattern to look for, with the keys that share it. Longer spans come first: one may hold another."""
        spans = self.sentence.spans
        patterns: dict[str, list[str]] = {}
        for key in sorted(self.marks, key=self.sentence.keys.index):
            patterns.setdefault(self.marks[key], []).append(key)
        for key in sorted(self.shown, key=lambda key: -len(spans[key].output)):
            spellings = spans[key].pattern if self._is_own_text(key) else None
            patterns.setdefault(spellings or whole(self.shown[key]), []).append(key)
        return patterns

    def _intruders(self, rest: str) -> Iterator[tuple[int, int]]:
        """What the model has no right to write: spare marks, and syntax that the source does not have."""
        yield from (match.span() for match in RESERVED.finditer(rest))
        yield from invented_syntax(rest)
        if any(SYNTAX.search(self.sentence.spans[key].text) for key in self.sentence.keys):
            yield from (match.span() for match in SYNTAX.finditer(rest) if match[0] not in self.sentence.text)

    def _lost_their_words(self, opening: str, closing: str, places: Places, answer: str) -> bool:
        if opening not in places or closing not in places:
            return False
        had = self.sentence.text.partition(opening)[2].partition(closing)[0]
        has = answer[places[opening][1] : places[closing][0]]
        return bool(had.strip()) and not has.strip()
