"""The reports in a few lines."""

from pathlib import Path
from typing import Any

from nmtflow.errors import NmtflowError
from nmtflow.evaluation.records import Samples, label_comparison
from nmtflow.files import model_fingerprint, read_json
from nmtflow.layout import COMPARISON, MODELS, RECORDS, REPORTS, SAMPLES, TRANSLATOR, VERDICT
from nmtflow.project.awaited import NOTICE, is_awaited
from nmtflow.schemas import read_record

SYNTHETIC = "The corpus is synthetic: these scores show that the pipeline works, not translation quality."
UNSCORED = "The translator has not been scored yet: run `dvc repro`."


def is_scored() -> bool:
    """Whether the translator's scores are those of the model that is there now."""
    if not (REPORTS / "evaluate.json").exists() or not TRANSLATOR.exists():
        return False
    if not SAMPLES.exists():
        return not RECORDS.exists()  # version 0.2 wrote neither
    return read_record(SAMPLES, Samples).model_fingerprint == model_fingerprint(TRANSLATOR)


def score_lines() -> list[str]:
    lines = _translator_lines()
    for path in sorted(REPORTS.glob("lm/*.json")):
        if scores := read_json(path).get("test"):
            template = "lm@{}: test perplexity {perplexity:.2f}, {bits_per_character:.3f} bits per character"
            lines += [*_notice(MODELS / "lm" / path.stem), template.format(path.stem, **scores)]
    for path in sorted(REPORTS.glob("probes/*.json")):
        lines.append("probe@{}: loss {loss:.3g}, baseline {baseline:.3g}".format(path.stem, **read_json(path)))
    if not lines:
        raise NmtflowError("there are no scores yet: run `dvc repro`")
    return lines


def sample_lines(count: int = 5) -> list[str]:
    if not is_scored() or not SAMPLES.exists():
        return []
    source, target = read_json(TRANSLATOR / "config.json")["languages"]
    test = read_record(SAMPLES, Samples).sets["test"]
    pairs = zip(test["source"][:count], test["translation"], strict=False)
    return [f"\n{source}: {original}\n{target}: {translation}" for original, translation in pairs]


def comparison_lines(models: dict[str, Any]) -> list[str]:
    """A table, with a row for each model."""
    if not models:
        return []
    models = label_comparison(models)
    sets = list(list(models.values())[-1]["bleu"])
    rows = [["Model", *(f"BLEU on {name}" for name in sets), "Megabytes", "Lines a second"]]
    for role, own in models.items():
        scores = [f"{own['bleu'][name]:.1f}" if name in own["bleu"] else "-" for name in sets]
        rows.append([role, *scores, f"{own['megabytes']:.1f}", f"{own['lines_per_second']:.1f}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _training_lines(trained: dict[str, Any]) -> list[str]:
    size = f"{trained['parameters'] / 1e6:.1f}M parameters"
    return [
        f"Trained {size} for {trained['steps']:,} steps, in {trained['seconds'] / 60:.1f} min; see reports/train.json."
    ]


def _translator_lines() -> list[str]:
    if not is_scored():
        return [UNSCORED] if TRANSLATOR.exists() else []
    lines, report = _notice(TRANSLATOR), read_json(REPORTS / "evaluate.json")
    if report.pop("synthetic", False):
        lines.append(SYNTHETIC)
    template = "{}: BLEU {bleu:.1f}, chrF {chrf:.1f}, perplexity {perplexity:.2f} ({signature})"
    lines += [template.format(name, **scores) for name, scores in report.items()]
    lines += comparison_lines(read_json(COMPARISON)) if COMPARISON.exists() else []
    lines += _training_lines(read_json(REPORTS / "train.json"))
    return lines + (VERDICT.read_text(encoding="utf-8").splitlines() if VERDICT.exists() else [])


def _notice(model: Path) -> list[str]:
    return [NOTICE] if is_awaited(model) else []
