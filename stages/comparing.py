"""The translator beside the models that it comes from: its parent and its teacher."""

import logging
from pathlib import Path
from typing import Any

from nmtflow.corpus.lines import read_lines
from nmtflow.decoding.translator import Translator
from nmtflow.evaluation.comparison import Sets, measure_model
from nmtflow.evaluation.records import MADE_UP_TEXT, OLD_TEXT, PARENT, THIS_MODEL
from nmtflow.files import fingerprint, model_fingerprint, read_json, write_json
from nmtflow.layout import REPORTS, TRANSLATOR, state
from nmtflow.project.records import Record
from nmtflow.project.runs import runs_folder
from nmtflow.stages.memory import OLD_DEV, OLD_LINES

log = logging.getLogger(__name__)


def compare_models(tests: Sets, languages: tuple[str, str], device: str) -> dict[str, Any]:
    """By role. Empty for a model that was trained from scratch on real pairs."""
    generated = read_json(REPORTS / "clean.json").get("generated", {})
    rows = generated.get("distillation", {}).get("models", {})
    record = Record.load("train")
    kept = runs_folder("train") / record.run.name / "data" if record else None
    if kept and (kept / "parent").exists() and tuple(read_json(kept / "parent/config.json")["languages"]) == languages:
        tests = tests | _old_text(kept, languages, device)
        rows = {PARENT: remembered_scores(PARENT, kept / "parent", tests, device)} | rows
    return rows | {THIS_MODEL: remembered_scores(THIS_MODEL, TRANSLATOR, tests, device)} if rows else {}


def remembered_scores(role: str, model: Path, sets: Sets, device: str) -> dict[str, Any]:
    """A large model takes minutes to score."""
    note = state() / "scores" / f"{fingerprint(model_fingerprint(model), sets)}.json"
    if not note.exists():
        log.info("Measuring for the comparison: %s", role)
        write_json(note, measure_model(model, sets, device))
    scores: dict[str, Any] = read_json(note)
    return scores


def _old_text(kept: Path, languages: tuple[str, str], device: str) -> Sets:
    """The parent's dev set or, failing that, lines like its text with its own translations for references."""
    source, target = (kept / f"{OLD_DEV}.{code}" for code in languages)
    if source.exists():
        return {OLD_TEXT: (read_lines(source), read_lines(target))}
    if not (kept / OLD_LINES).exists():
        return {}
    lines = read_lines(kept / OLD_LINES)
    return {MADE_UP_TEXT: (lines, Translator.load(kept / "parent", device).translate(lines, separate=True))}
