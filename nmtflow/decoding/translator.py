"""A trained translator at work."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmtflow.alignment.lexicon import Lexicon
from nmtflow.batching.sequences import Sequences
from nmtflow.corpus.lines import tidy
from nmtflow.decoding.answering import Answerer
from nmtflow.decoding.beam import Hypothesis
from nmtflow.decoding.engine import Engine
from nmtflow.decoding.risk import risks
from nmtflow.decoding.scoring import sentence_scores
from nmtflow.decoding.settings import SearchSettings
from nmtflow.errors import NmtflowError
from nmtflow.hardware import pick_device
from nmtflow.models.decoder import Decoder, Ensemble
from nmtflow.models.store import TranslatorConfig, load_lexicon, load_model
from nmtflow.pretrained.hub import fetch_pretrained
from nmtflow.pretrained.settings import is_hub_name
from nmtflow.settings import parse
from nmtflow.text.attempts import Sentence
from nmtflow.text.checks import check
from nmtflow.text.glossary import Glossary
from nmtflow.text.layout import Fences
from nmtflow.text.rounds import Translation, fitting_attempts, split_line, translate_lines
from nmtflow.vocab.tokenizers import Vocabulary, mark_ids

_LINES_AT_ONCE = 4096
_RISK_CHARACTERS = 500  # of a line; even in bytes, so many can be scored
log = logging.getLogger(__name__)


class Attention(NamedTuple):
    source: list[str]
    target: list[str]
    weights: np.ndarray  # [target, source]


@dataclass
class Translator:
    config: TranslatorConfig
    vocabulary: Vocabulary
    model: Decoder
    precision: str = "auto"
    lexicon: Lexicon | None = None
    glossary: Glossary = field(default_factory=Glossary)
    raw: bool = False  # the model alone, without the text layer and its guarantees
    may_move_to_gpu: bool = False  # whether each request runs on the device that is faster for it

    def __post_init__(self) -> None:
        self.layer = self.vocabulary.text_layer(self.config.languages, self.glossary)
        self.mark_ids = mark_ids(self.vocabulary.target)
        banned = [*self.vocabulary.target.banned, *self.mark_ids.values()]
        # A fine-tuned model has no original whose very words it must match.
        precision = "int8" if self.precision == "auto" and self.config.is_fine_tuned else self.precision
        placeholders = list(self.mark_ids.values())
        self.engine = Engine(
            self.model, banned, self.config.length_ratio, precision, self.lexicon, placeholders, self.may_move_to_gpu
        )

    @classmethod
    def load(
        cls,
        folder: str | Path | Sequence[str | Path],
        device: str = "auto",
        precision: str = "auto",
        *,
        glossary: str | Path | None = None,
        protect: Sequence[str] = (),
        raw: bool = False,
    ) -> Translator:
        """Several folders make an ensemble. A `glossary` file and `protect` patterns add to the model's own."""
        names = [folder] if isinstance(folder, str | Path) else folder
        folders = [fetch_pretrained(name) if is_hub_name(name) else Path(name) for name in map(str, names)]
        loaded = [
            load_model(each, TranslatorConfig, pick_device("cpu" if device == "auto" else device)) for each in folders
        ]
        config, vocabulary, model = loaded[0]
        for name, (other_config, other_vocabulary, _) in zip(folders[1:], loaded[1:], strict=True):
            if other_config.languages != config.languages:
                raise NmtflowError(f"{name} and {folders[0]} translate between different languages")
            if not other_vocabulary.has_ids_of(vocabulary):
                raise NmtflowError(f"an ensemble needs one vocabulary, but {name} and {folders[0]} have different ones")
        if raw and (glossary or protect):
            raise NmtflowError("the raw model follows no glossary and protects nothing: leave out one or the other")
        decoder = Ensemble([member for _, _, member in loaded]) if len(loaded) > 1 else model
        rules = Glossary.read(glossary, config.languages, protect).over(Glossary.load(folders[0]))
        return cls(config, vocabulary, decoder, precision, load_lexicon(folders[0]), rules, raw, device == "auto")

    def translate(
        self, lines: Iterable[str], *, batch_size: int | None = None, separate: bool = False, **options: Any
    ) -> list[str]:
        """One translation for each line. `options` are `SearchSettings`, such as `beam=5`.

        Fenced code may run over several lines, unless they are `separate` texts.
        """
        settings = parse(SearchSettings, options, "search")
        blocks = self.translate_blocks(_blocks(lines), settings, batch_size, separate=separate)
        return [found[0].text for block in blocks for found in block]

    def alternatives(
        self, lines: Iterable[str], *, batch_size: int | None = None, separate: bool = False, **options: Any
    ) -> Iterator[list[Translation]]:
        """Up to `n_best` translations for each line, best first, with exact log-probabilities."""
        settings = parse(SearchSettings, options, "search")
        for block in self.translate_blocks(_blocks(lines), settings, batch_size, exact=True, separate=separate):
            yield from block

    def translate_blocks(
        self,
        blocks: Iterable[Sequence[str]],
        settings: SearchSettings,
        batch_size: int | None = None,
        exact: bool = False,
        separate: bool = False,
    ) -> Iterator[list[list[Translation]]]:
        """Answers each block before it reads the next. Ask for `exact` if the log-probabilities will be shown."""
        random = np.random.default_rng(settings.seed)
        fences = Fences()
        for lines in blocks:
            answerer = self._answerer(settings, batch_size=batch_size, random=random, exact=exact)
            answerer.encode_ahead(lines)
            if self.raw:
                yield self._translate_raw(lines, answerer)
            else:
                yield translate_lines(lines, self.layer, answerer, None if separate else fences)
        if fences.opened:
            log.warning("A code fence, %s, is never closed, so the lines after it were copied", fences.opened)

    def passages(self, text: str) -> list[str]:
        """A long text in parts that can be translated as `separate` texts, and the translations concatenated."""
        passages = []
        for is_code, stretches in groupby(Fences().split(text), key=lambda stretch: stretch[1]):
            whole = "".join(stretch for stretch, _ in stretches)
            passages += [whole] if is_code else self.layer.passages(whole)
        return passages

    def check(self, sources: Sequence[str], translations: Sequence[str]) -> list[list[str]]:
        """For each translation, the names of the checks that it fails, such as `too_short`."""
        if len(sources) != len(translations):
            raise NmtflowError(f"{len(sources):,} sources but {len(translations):,} translations")
        return [check(source, text, self.glossary) for source, text in zip(sources, translations, strict=True)]

    def risk(self, sources: Sequence[str], translations: Sequence[str]) -> list[float]:
        """For each translation, from 0 to 1: read those with the highest first. A line that is copied has 0."""
        fails = list(map(bool, self.check(sources, translations)))
        starts = [[text[:_RISK_CHARACTERS] for text in side] for side in (sources, translations)]
        pairs = self.encode(*starts)
        found = risks(
            self.engine.select_decoder(pairs[0].lengths()), self.lexicon, pairs, list(map(len, starts[0])), fails
        )
        is_copied = [
            source == text and not self.has_words(source) for source, text in zip(sources, translations, strict=True)
        ]
        return np.where(is_copied, 0, found).round(3).tolist()

    def encode(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[Sequences, Sequences]:
        """Pairs as the model scores them."""
        return self.vocabulary.encode(sources, targets, None if self.raw else self.layer)

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        """The natural log-probability of each target, with its end mark, given its source."""
        source, target = self.encode(sources, targets)
        return sentence_scores(self.engine.select_decoder(source.lengths()), source, target).tolist()

    def has_words(self, line: str) -> bool:
        """If not, it is copied."""
        return bool(self._sentences(line, self._answerer(SearchSettings())))

    def attention(self, line: str) -> Attention:
        """Where the model looks for each token of the line's first sentence, averaged over heads and layers."""
        answerer = self._answerer(SearchSettings())
        if not (sentences := self._sentences(line, answerer)):
            raise NmtflowError("there is no attention to show for an empty sentence, or one without words")
        attempt = fitting_attempts(sentences[0], self.layer, answerer)[0]
        source = answerer.encode(attempt.source)
        target = answerer.search([source], rules=[answerer.rule(attempt)])[0][0].ids
        spans = {ord(mark): sentences[0].spans[key].text for key, mark in attempt.marks.items()}
        source_labels, target_labels = (
            [tokenizer.decode([token]).translate(spans).strip() or "␣" for token in ids] + ["(end)"]
            for tokenizer, ids in ((self.vocabulary.source, source), (self.vocabulary.target, target))
        )
        return Attention(source_labels, target_labels, self.engine.compute_attention([source], [target])[0])

    def _answerer(self, settings: SearchSettings, **options: Any) -> Answerer:
        search = partial(self.engine.search, settings=settings, **options)
        return Answerer(self.engine, search, self.vocabulary, self.mark_ids, self.config.max_source_tokens - 1)

    def _sentences(self, line: str, answerer: Answerer) -> list[Sentence]:
        return [piece for piece in split_line(line, self.layer, answerer, Fences()) if isinstance(piece, Sentence)]

    def _translate_raw(self, lines: Sequence[str], answerer: Answerer) -> list[list[Translation]]:
        parts = [self.layer.split_raw(line, answerer.size, answerer.room) for line in lines]
        found = iter(answerer.search([answerer.encode(part) for line in parts for part in line]))

        def joined(rank: Sequence[Hypothesis]) -> Translation:
            text = self.layer.gap().join(self.vocabulary.target.decode(part.ids) for part in rank)
            return Translation(tidy(text), sum(part.log_probability for part in rank))

        ranks = (zip(*islice(found, len(line)), strict=False) for line in parts)
        return [list(map(joined, line)) or [Translation("", 0.0)] for line in ranks]


def _blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    if isinstance(lines, str):
        raise NmtflowError("give a list of lines, not one string")
    remaining = iter(lines)
    return iter(lambda: list(islice(remaining, _LINES_AT_ONCE)), [])
