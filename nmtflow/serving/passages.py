"""A request's texts as passages that are translated apart, so that a long text can take turns with short ones."""

from collections.abc import Iterator
from itertools import islice

from nmtflow import Translator
from nmtflow.serving.batcher import Ranked
from nmtflow.serving.markup import Run, split_html

PASSAGE_CHARACTERS = 500


class Text:
    """One entry of a request's `q`."""

    def __init__(self, source: str, is_html: bool, translator: Translator) -> None:
        self._is_html = is_html
        self._parts = split_html(source) if is_html else [Run(source)]
        self._cut_runs = [_cut(part.text, translator) for part in self._parts if isinstance(part, Run)]
        self.passages = [passage for run in self._cut_runs for passage in run]

    def assemble(self, translations: Iterator[Ranked]) -> Ranked:
        """Takes the translations of its own passages, and gives the different translations of the whole."""
        own = list(islice(translations, len(self.passages)))
        ranks = range(max(map(len, own), default=1))
        wholes = [self._join([_at_rank(ranked, rank) for ranked in own]) for rank in ranks]
        return list(dict.fromkeys(wholes))

    def _join(self, passages: list[str]) -> str:
        remaining = iter(passages)
        runs = ("".join(islice(remaining, len(run))) for run in self._cut_runs)
        if not self._is_html:
            return next(runs)
        return "".join(part.restore(next(runs)) if isinstance(part, Run) else part for part in self._parts)


def _at_rank(ranked: Ranked, rank: int) -> str:
    return ranked[rank] if rank < len(ranked) else ranked[0]


def _cut(text: str, translator: Translator) -> list[str]:
    if len(text) <= PASSAGE_CHARACTERS:
        return [text] if text else []
    return translator.passages(text)
