"""The characters of a corpus that a pretrained tokeniser would lose."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nmtflow.vocab.pretrained import SPACE_MARK, PretrainedTokenizer
from nmtflow.vocab.tokenizers import Vocabulary

log = logging.getLogger(__name__)
MOST_ADDED = 5000
_SHOWN = 20


def lost_characters(tokenizer: PretrainedTokenizer, lines: Iterable[str]) -> dict[str, int]:
    """With their counts, commonest first."""
    counts: Counter[str] = Counter()
    for line in lines:
        counts.update(line)
    del counts[" "]
    return {character: count for character, count in counts.most_common() if tokenizer.loses(character)}


def extended(
    vocabulary: Vocabulary, targets: Iterable[str], symbols: Sequence[str] = ()
) -> tuple[Vocabulary, dict[str, list[tuple[str, int]]]]:
    """With pieces for `symbols` and for what it would lose of the targets, and a count of both kinds of character."""
    source, target = vocabulary.source, vocabulary.target
    assert isinstance(source, PretrainedTokenizer) and isinstance(target, PretrainedTokenizer)
    lost = lost_characters(target, targets)
    added = [character for character in lost if character != SPACE_MARK][:MOST_ADDED]
    report = {"added": [(character, lost.pop(character)) for character in added], "lost": list(lost.items())}
    if added:
        log.info("Added %d characters that the model's tokeniser lacks: %s", len(added), _sample(added))
    if lost:
        log.warning("The model cannot write %d characters of the targets: %s", len(lost), _sample(list(lost)))
    target = target.with_added([*symbols, *added])
    source = target if vocabulary.joint else source.with_added([*symbols, *added])
    return replace(vocabulary, source=source, target=target), report


def _sample(characters: list[str]) -> str:
    return " ".join(repr(character)[1:-1] for character in characters[:_SHOWN])
