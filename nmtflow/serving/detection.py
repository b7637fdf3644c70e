"""Guesses at the language of a text."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from nmtflow.corpus.languages import base_language

_SAMPLE_CHARACTERS = 2000


def likelihoods(texts: Sequence[str], tags: Iterable[str]) -> dict[str, float]:
    """For each tag, likeliest first, the chance that the texts are in its language rather than in any other."""
    sample = " ".join(texts)[:_SAMPLE_CHARACTERS]
    chances = dict(_identifier().rank(sample))
    found = {tag: chances.get(base_language(tag), 0.0) for tag in tags}
    return dict(sorted(found.items(), key=lambda item: item[1], reverse=True))


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
