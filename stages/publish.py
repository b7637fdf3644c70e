"""Completes the translator's MLflow run, so that one run shows the whole pipeline."""

from dataclasses import asdict, dataclass
from typing import Self

from nmtflow.batching.settings import BucketSettings
from nmtflow.corpus.settings import CleanSettings
from nmtflow.evaluation.records import Samples
from nmtflow.files import checksum, read_json
from nmtflow.layout import PLOTS, REPORTS, REVIEW, SAMPLES, TRANSLATOR, VERDICT
from nmtflow.project.held_out import held_out_file
from nmtflow.project.params import Params
from nmtflow.schemas import read_record
from nmtflow.stages.inputs import StageInputs
from nmtflow.vocab.settings import VocabSettings

PREPARATION = ("clean", "vocab", "buckets")
SCORES = ("bleu", "chrf", "perplexity")


@dataclass(kw_only=True)
class Inputs(StageInputs):
    languages: tuple[str, str]
    clean: CleanSettings
    vocab: VocabSettings
    buckets: BucketSettings
    synthetic: bool

    @classmethod
    def of(cls, params: Params, key: str) -> Self:
        return cls(
            languages=params.corpus.languages,
            clean=params.clean,
            vocab=params.vocab,
            buckets=params.buckets,
            synthetic=params.corpus.synthetic,
        )


def run(inputs: Inputs) -> None:
    from nmtflow.tracking.run import Run

    files = {name: REPORTS / f"{name}.json" for name in (*PREPARATION, "word2vec", "train", "evaluate")}
    reports = {name: read_json(file) for name, file in files.items()}
    scored, steps = read_record(SAMPLES, Samples), reports["train"]["steps"]
    tests = [held_out_file(name, code) for name in scored.sets for code in inputs.languages]
    plots = [PLOTS / name for name in ("buckets", "vectors", "evaluate")]
    title, settings = "-".join(inputs.languages), asdict(inputs) | {"evaluate": scored.search}
    settings["vocab"] |= reports["train"].get("recipe", {}).get("vocab", {})  # the size that was really used
    settings["buckets"]["count"] = len(reports["buckets"]["buckets"])
    with Run(title, reports["train"]["mlflow_run"]) as training, training.with_params(settings) as tracked:
        tracked.data({path.as_posix(): checksum(path) for path in tests})
        if verdict := scored.verdict:  # MLflow shows only the first three lines until it is expanded
            tracked.describe([verdict.diagnosis, verdict.advice, *verdict.findings], REVIEW.name)
        tracked.files(REVIEW, VERDICT, *files.values(), *(folder for folder in plots if folder.exists()))
        tracked.table("samples.json", scored.sets["dev"])
        scores = {f"{name}.{score}": reports["evaluate"][name][score] for name in scored.sets for score in SCORES}
        tracked.facts({"pairs": reports["clean"]["kept"]})
        tracked.metrics(scores, steps)
        training.model(TRANSLATOR, scores if tracked is training else {}, steps)
