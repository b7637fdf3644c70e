"""How doubtful a translation is, from 0 to 1, without a reference. It ranks translations; it is no probability."""

from collections.abc import Sequence

import numpy as np

from nmtflow.alignment.lexicon import Lexicon
from nmtflow.batching.batches import by_length
from nmtflow.batching.sequences import Sequences
from nmtflow.decoding.scoring import sentence_scores
from nmtflow.models.decoder import Decoder

# Fitted to sentence chrF on dev sets of news, captions, everyday sentences and software messages.
_LEAST_SURPRISE = 0.02
_LINKED = 0.8
_LENGTH = 0.2
_FRAGMENTS = -0.25
_FAILED_CHECK = -0.2
_USUAL_LINKED = 0.6
_MIDDLE = 1.8


def risks(
    model: Decoder,
    lexicon: Lexicon | None,
    pairs: tuple[Sequences, Sequences],
    source_characters: Sequence[int],
    fails_a_check: Sequence[bool],
) -> np.ndarray:
    sources, translations = pairs
    surprise = -sentence_scores(model, sources, translations) / translations.lengths()
    fragments = sources.lengths() / (np.array(source_characters) + 4)  # unfamiliar words are spelt in many pieces
    quality = (
        -np.log(_LEAST_SURPRISE + surprise)
        + _LINKED * (_linked_shares(lexicon, sources, translations) if lexicon else _USUAL_LINKED)
        + _LENGTH * np.log(translations.lengths())
        + _FRAGMENTS * np.log(fragments)
        + _FAILED_CHECK * np.array(fails_a_check)
    )
    return 1 / (1 + np.exp(1.5 * (quality - _MIDDLE)))


def _linked_shares(lexicon: Lexicon, sources: Sequences, translations: Sequences) -> np.ndarray:
    """Of each source's tokens, how many the aligner finds translated."""
    linked = np.zeros(len(sources))
    for rows in by_length(sources.lengths(), 4096):
        linked[rows] = (lexicon.batch_links(sources.padded(rows), translations.padded(rows)) >= 0).sum(1)
    return linked / sources.lengths()
