"""Exact perplexity, and sacreBLEU's scores against raw references."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from nmtflow.batching.buckets import Edges, bucket_of
from nmtflow.batching.sequences import Sequences
from nmtflow.corpus.languages import UNSPACED, base_language
from nmtflow.decoding.scoring import perplexity, sentence_scores
from nmtflow.decoding.settings import SearchSettings
from nmtflow.decoding.translator import Translator
from nmtflow.errors import NmtflowError
from nmtflow.models.decoder import Decoder
from nmtflow.text.checks import CHECKS


def bleu_for(language: str) -> BLEU:
    """With sacreBLEU's tokeniser for the language, which the signature names."""
    code = base_language(language)
    lacks_tokenizer = code in UNSPACED and code not in ("zh", "ja")
    try:
        return BLEU(trg_lang=code, tokenize="char" if lacks_tokenizer else None, force=True)
    except RuntimeError:  # Japanese and Korean need sacreBLEU's optional MeCab
        return BLEU(tokenize="char", force=True)


def perplexities(model: Decoder, source: Sequences, target: Sequences, edges: Edges = ()) -> dict[str, Any]:
    scores, lengths = sentence_scores(model, source, target), target.lengths()

    def summary(own: np.ndarray) -> dict[str, float]:
        tokens = int(lengths[own].sum())
        return {"perplexity": round(perplexity(scores[own].sum(), tokens), 4), "tokens": tokens}

    buckets = [{"bucket": name} | summary(own) for name, own in _by_bucket(source, target, edges)]
    return summary(np.arange(len(scores))) | {"buckets": buckets}


def evaluate(
    translator: Translator, sources: list[str], references: list[str], search: SearchSettings, edges: Edges = ()
) -> tuple[dict[str, Any], list[str]]:
    """The scores and the translations."""
    if not sources:
        raise NmtflowError("the test set is empty")
    source, target = translator.encode(sources, references)
    report = perplexities(translator.engine.select_decoder(source.lengths()), source, target, edges)
    output, bleu = (
        translator.translate(sources, separate=True, **asdict(search)),
        bleu_for(translator.config.languages[1]),
    )
    report["bleu"] = round(bleu.corpus_score(output, [references]).score, 2)
    report["chrf"] = round(chrf(output, references), 2)
    failed = Counter(chain.from_iterable(translator.check(sources, output)))
    report["checks"] = {name: failed[name] for name in CHECKS}
    return report | {"signature": str(bleu.get_signature())}, output


def chrf(output: Sequence[str], references: Sequence[str]) -> float:
    return CHRF().corpus_score(output, [references]).score


def bleu_by_length(sources: list[str], output: list[str], references: list[str], language: str) -> dict[str, float]:
    """For each fifth of the sentences, by the source's characters."""
    bleu, order = bleu_for(language), np.argsort(list(map(len, sources)), kind="stable")
    return {
        f"{len(sources[own[0]])}-{len(sources[own[-1]])}": bleu.corpus_score(
            [output[number] for number in own], [[references[number] for number in own]]
        ).score
        for own in np.array_split(order, min(5, len(order)))
    }


def paired_p_values(outputs: Sequence[Sequence[str]], references: list[str], language: str) -> list[dict[str, float]]:
    """For each system after the first: the paired bootstrap's chance of so large a difference from the first."""
    systems = [(str(number), output) for number, output in enumerate(outputs)]
    metrics = {"bleu": bleu_for(language), "chrf": CHRF()}
    table: Any = PairedTest(systems, metrics, [references], test_type="bs")()[1]
    columns = dict(zip(metrics, list(table.values())[1:], strict=True))  # the first holds the systems' names
    # sacreBLEU counts only strictly larger differences, so it would call equal systems different.
    return [
        {name: 1.0 if rows[n].score == rows[0].score else rows[n].p_value for name, rows in columns.items()}
        for n in range(1, len(outputs))
    ]


def _by_bucket(source: Sequences, target: Sequences, edges: Edges) -> Iterator[tuple[str, np.ndarray]]:
    if edges:
        place = bucket_of(edges, source.lengths(), target.lengths() + 1)
        for number in np.unique(place):
            yield "{}x{}".format(*edges[number]) if number < len(edges) else "longer", place == number
