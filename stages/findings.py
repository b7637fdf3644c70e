"""Gathers what the verdict on a translator is drawn from."""

from dataclasses import asdict, dataclass
from itertools import compress
from typing import Any

from sacrebleu.metrics import CHRF

from nmtflow.corpus.lines import read_blocks
from nmtflow.corpus.seen import Seen
from nmtflow.decoding.settings import SearchSettings
from nmtflow.decoding.translator import Translator
from nmtflow.evaluation.bootstrap import Estimate, estimate_score
from nmtflow.evaluation.records import TEACHER
from nmtflow.evaluation.scores import bleu_for
from nmtflow.evaluation.verdict import Findings, SetScores
from nmtflow.files import read_json, write_json
from nmtflow.layout import REPORTS, STATE, TRANSLATOR
from nmtflow.stages.inputs import clean_file

TRAINING_SAMPLE = 200
_RECENT_MODELS = STATE / "recent-dev.json"  # in the working folder: an experiment has its own


@dataclass
class Translated:
    sources: list[str]
    output: list[str]
    references: list[str]


def gather_findings(
    translator: Translator,
    search: SearchSettings,
    sets: dict[str, Translated],
    is_fine_tuned: bool,
    comparison: dict[str, Any],
) -> Findings:
    bleu, seen = bleu_for(translator.config.languages[1]), Seen.load(TRANSLATOR)
    history = read_json(REPORTS / "history.json")
    return Findings(
        sets={name: _set_scores(bleu, own, seen) for name, own in sets.items()},
        training_pairs=read_json(REPORTS / "clean.json")["kept"],
        training_bleu=_training_bleu(bleu, translator, search),
        dev_losses=[row["dev_loss"] for row in history if row.get("dev_loss") is not None],
        over_last=_over_last_model(sets["dev"], search),
        is_fine_tuned=is_fine_tuned,
        knows_its_text=seen.is_complete,
        comparison=comparison,
        steps=history[-1]["step"],
        is_distilled=TEACHER in comparison,
    )


def _set_scores(bleu: Any, own: Translated, seen: Seen) -> SetScores:
    chrf, copied = (estimate_score(CHRF(), lines, own.references) for lines in (own.output, own.sources))
    scores = SetScores(len(own.sources), estimate_score(bleu, own.output, own.references), chrf, chrf - copied)
    is_seen = seen.holds(own.sources, own.references)
    scores.seen_pairs = int(is_seen.sum())
    if is_seen.any() and not is_seen.all():
        output, references = (list(compress(lines, ~is_seen)) for lines in (own.output, own.references))
        scores.unseen_bleu = estimate_score(bleu, output, references)
    return scores


def _training_bleu(bleu: Any, translator: Translator, search: SearchSettings) -> float:
    """On pairs from the text's start, because a large corpus is not worth reading whole for this."""
    starts = [next(read_blocks(clean_file("train", code))) for code in translator.config.languages]
    count = min(map(len, starts))
    step = -(-count // TRAINING_SAMPLE)
    sources, references = ([line.decode() for line in lines[:count:step]] for lines in starts)
    return bleu.corpus_score(translator.translate(sources, separate=True, **asdict(search)), [references]).score


def _over_last_model(dev: Translated, search: SearchSettings) -> Estimate | None:
    """On the sentences that both models had in dev, if both decoded alike. Notes this model's for the next."""
    weights = read_json(TRANSLATOR / "config.json")["files"].get("model.safetensors")
    recent = read_json(_RECENT_MODELS) if _RECENT_MODELS.exists() else []
    last = next((model for model in recent if model["weights"] != weights), None)
    this = {"weights": weights, "search": asdict(search), "output": dict(zip(dev.sources, dev.output, strict=True))}
    write_json(_RECENT_MODELS, [this, last] if last else [this])
    if not last or last["search"] != this["search"]:
        return None
    shared = [source in last["output"] for source in dev.sources]
    if not any(shared):
        return None
    sources, output, references = (list(compress(lines, shared)) for lines in (dev.sources, dev.output, dev.references))
    theirs = [last["output"][source] for source in sources]
    return estimate_score(CHRF(), output, references) - estimate_score(CHRF(), theirs, references)
