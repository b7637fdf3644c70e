"""Where a project's files are, from its working folder, which for `dvc exp run --temp` is a copy."""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
GRAPH = Path("dvc.yaml")
STATE = Path(".nmtflow")
GENERATED = STATE / "generated"
SETTINGS = Path("data/settings")
RAW = Path("data/raw")
CLEAN = Path("data/clean")
VOCAB = Path("data/vocab")
IDS = Path("data/ids")
BUCKETS = Path("data/buckets")
SEEDS = Path("data/seeds")
HELD_OUT = Path("data/held_out")
MODELS = Path("models")
TRANSLATOR = MODELS / "translator"
RECORDS = MODELS / "records"
SEEN = "seen.npz"  # in a translator's folder
REHEARSAL = "rehearsal.json"  # likewise
VECTORS = MODELS / "vectors"
REPORTS = Path("reports")
TRANSLATIONS = REPORTS / "translations"
SAMPLES = REPORTS / "samples.json"
DROPPED = REPORTS / "dropped.jsonl.zst"
VERDICT = REPORTS / "verdict.txt"
COMPARISON = REPORTS / "comparison.json"
REVIEW = REPORTS / "review.html"
PLOTS = REPORTS / "plots"


def root() -> Path:
    """The real project, which holds the user's files."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def is_experiment() -> bool:
    return root() != Path().resolve()


def state() -> Path:
    """What must outlive DVC's deleting of outputs: downloads, checkpoints, locks and MLflow's store."""
    return root() / STATE
