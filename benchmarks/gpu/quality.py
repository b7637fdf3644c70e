"""What a few minutes on a GPU reach: BLEU on Multi30k and perplexity on Penn Treebank."""

from benchmarks.gpu.projects import TINY_SETTINGS, Row, Workload, configure_project, prepare_data, run_stage
from benchmarks.measure import find
from nmtflow.files import read_json
from nmtflow.project.params import preset_values
from nmtflow.recipes.machine import measure_machine
from nmtflow.recipes.settings import with_auto_settings
from nmtflow.settings import merged
from nmtflow.training.settings import TrainSettings

MULTI30K_MINUTES = 2


def measure_multi30k(workload: Workload) -> Row:
    """With the settings that `nmtflow init --preset multi30k --minutes 2` writes."""
    values = with_auto_settings(preset_values("multi30k"), 0.05 if workload.is_tiny else MULTI30K_MINUTES)
    values = merged(values, {"recipe": measure_machine(TrainSettings())})
    if workload.is_tiny:
        values = merged(values, {"word2vec": TINY_SETTINGS["word2vec"], "evaluate": {"beam": 1}})
    project = configure_project("multi30k", values)
    prepare_data(project)
    stage_seconds = run_stage(project, "train").seconds
    run_stage(project, "evaluate")
    report, scores = (read_json(project / f"reports/{name}.json") for name in ("train", "evaluate"))
    metrics = {f"{split}_BLEU": scores[split]["bleu"] for split in ("dev", "test")}
    metrics |= {"training_seconds": report["seconds"], "stage_seconds": stage_seconds, "steps": report["steps"]}
    return "Multi30k", metrics | {"machine": values["recipe"], "recipe": report["recipe"]}


def measure_penn_treebank(workload: Workload) -> Row:
    values = preset_values("language-model-gpu")
    names = {"train": "train", "dev": "valid", "test": "test"}
    entry = {split: str(find(workload.data_directory, f"ptb.{name}.txt.gz")) for split, name in names.items()}
    entry |= {"vocab": {"kind": "word", "size": 10_003, "split_punctuation": False}}  # the corpus is already tokenized
    if workload.is_tiny:
        entry |= {"model": {"layers": 1, "size": 16}, "training": {"max_steps": 5, "batch_tokens": 280}}
    project = configure_project("ptb", merged(values, {"language_models": {"text": entry}}))
    stage_seconds = run_stage(project, "lm@text").seconds
    report = read_json(project / "reports/lm/text.json")
    metrics = {f"{split}_perplexity": report[split]["perplexity"] for split in ("dev", "test")}
    return "Penn Treebank", metrics | {"stage_seconds": stage_seconds} | report["train"]
