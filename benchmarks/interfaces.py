"""Each stage, command and class on a tenth of Tatoeba and of the Tang poems, and on all: [seconds, peak MB].

Run it twice after installing: the first time, it also times the compiling of the kernels.
"""

import os
import socket
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measure import WORK, find, measure
from benchmarks.projects import new_project
from nmtflow.corpus.lines import read_lines
from nmtflow.files import write_lines
from nmtflow.project.create import git_identity

STAGES = ("configure", "download", "extract", "clean", "vocab", "encode", "bucket", "word2vec", "train", "evaluate")
STAGES += ("publish",)
SENTENCEPIECE = """
import sentencepiece
texts = ["data/clean/train.en", "data/clean/train.fr"]
"""
PYTHON = {
    "SentencePiece's trainer": SENTENCEPIECE
    + "sentencepiece.SentencePieceTrainer.train(input=texts, model_prefix='peer', model_type='bpe', vocab_size=3000)",
    "SentencePiece's encode": SENTENCEPIECE
    + "for text in texts: sentencepiece.SentencePieceProcessor('peer.model').encode(open(text).readlines())",
    "Translator": "import nmtflow, sys; nmtflow.Translator.load('models/translator').translate(sys.stdin)",
    "LanguageModel": "import nmtflow, sys; nmtflow.LanguageModel.load('models/lm/text').score(list(sys.stdin))",
    "WordVectors": "import nmtflow; nmtflow.WordVectors.load('tang.vec').neighbors('春')",
    "scan": "import nmtflow, sys, torch; nmtflow.scan(torch.add, torch.ones(10 * len(list(sys.stdin)), 256))",
}
EMPTY_FLOW = "import nmtflow, prefect; prefect.flow(lambda: None, name='empty')()"
FIXED = (
    *("--help", "init new", "status", "report", "prune", "run", "attention Hello.", "export ctranslate2 out"),
    *("lm sample", "upgrade", "dropped", "sweep train.max_steps=1,2"),
)


def run(data: Path | None, runs: int) -> Iterator[tuple[str, Any]]:
    os.environ["PREFECT_HOME"] = str(WORK / "prefect")
    with zipfile.ZipFile(find(data, "tatoeba-fra-eng.zip")) as bundle:
        rows = bundle.read("fra-eng/fra.txt").decode().removesuffix("\n").split("\n")
    poems = read_lines(find(data, "tang.txt.gz"))
    for label, every in (("a tenth", 10), ("all", 1)):
        project, commands = _sized(rows[::every], poems[::every], 300)
        yield from _timed(label, commands, project, WORK / "lines.en")
    for command in (["dvc", "commit", "--force"], ["nmtflow", "run"]):
        measure(command, project)
    commands = {text: ["nmtflow", *text.split()] for text in FIXED}
    commands |= {"dvc repro": ["dvc", "repro"], "an empty Prefect flow": [sys.executable, "-c", EMPTY_FLOW]}
    trials = "for n in 3 4; do dvc exp run --temp -S train.max_steps=$n publish || exit; done"
    commands["two of DVC's experiments"] = ["env", *map("=".join, git_identity(project).items()), "sh", "-c", trials]
    yield from _timed("any size", commands, project)
    yield from _servers(project)
    yield from _timed("any size", {"preset": ["nmtflow", "preset", "wmt15"]}, project)


def _sized(rows: list[str], poems: list[str], steps: int) -> tuple[Path, dict[str, Any]]:
    write_lines(table := WORK / "tatoeba.tsv", rows)
    write_lines(verse := WORK / "tang.txt", poems)
    with zipfile.ZipFile(archive := WORK / "tatoeba.zip", "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.write(table, table.name)
    files = [WORK / "lines.en", WORK / "lines.fr"]
    for side, file in enumerate(files):
        write_lines(file, [row.split("\t")[side] for row in rows[3::16]])
    entry = f"{{train: {table}, dev: {files[0]}, test: {files[0]}, training: {{max_steps: 20}}}}"
    settings = {"train.max_steps": steps, "language_models.text": entry}
    project = new_project("interfaces", ["--preset=multi30k-quick", f"--train={archive}"], settings)
    teacher = "--set=distillation.model=models/translator"
    by_characters = ["nmtflow", "vectors", "train", verse, "--by=characters"]
    tutorial = ["--data_dir=words", "--train_dir=words", "--size=128", "--num_layers=1", "--max_steps=20"]
    for side, code, file in zip(("from", "to"), ("en", "fr"), files, strict=True):
        tutorial += [f"--{side}_train_data={project}/train.{code}", f"--{side}_dev_data={file}"]
        write_lines(project / f"train.{code}", [row.split("\t")[side == "to"] for row in rows])
    commands = {f"stage {name}": ["nmtflow", "stage", name] for name in (*STAGES, "lm@text")} | {
        "translate": ["nmtflow", "translate"],
        "translate --risk": ["nmtflow", "translate", "--risk"],
        "evaluate --html": ["nmtflow", "evaluate", *files, "--html=review.html"],
        "init --train": ["nmtflow", "init", "own", f"--train={table}"],
        "init of a student": ["nmtflow", "init", "student", f"--train={WORK / 'lines'}", teacher],
        "distilling, up to `clean`": ["sh", "-c", "cd student && dvc repro clean"],
        "score": ["nmtflow", "score", *files],
        "evaluate": ["nmtflow", "evaluate", *files],
        "lm score": ["nmtflow", "lm", "score"],
        "tutorial": ["nmtflow", "tutorial", *tutorial],
        "vectors train": [*by_characters, "--out=tang.vec"],
        "vectors train, counts": [*by_characters, "--out=counts.vec", "--set=method=counts"],
    }
    return project, commands | {name: [sys.executable, "-c", code] for name, code in PYTHON.items()}


def _servers(project: Path) -> Iterator[tuple[str, Any]]:
    """Until each is ready."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listens(_: str) -> bool:
        with socket.socket() as client:
            return not client.connect_ex(("127.0.0.1", port))

    store = f"MLFLOW_TRACKING_URI=sqlite:///{project}/.nmtflow/mlflow/mlflow.db"
    serve = ["env", store, "mlflow", "models", "serve", "-m", "models:/interfaces-en-fr/1"]
    for name, command, ready in (
        ("dashboard", ["nmtflow", "dashboard"], lambda log: "is ready" in log),
        ("serve", ["nmtflow", "serve"], lambda log: "http://" in log),
        ("schedule", ["nmtflow", "schedule", "--cron=0 0 29 2 *"], lambda log: "Waiting for" in log),
        ("mlflow models serve", [*serve, "--env-manager=local"], listens),
    ):
        result = measure([*command, f"--port={port}"], project, until=ready)
        yield f"{name}, until ready", [result.seconds, result.peak_mb]


def _timed(label: str, commands: dict[str, Any], project: Path, stdin: Path | None = None) -> Iterator[tuple[str, Any]]:
    for name, command in commands.items():
        result = measure(command, project, stdin)
        yield f"{name}, {label}", [result.seconds, result.peak_mb]


if __name__ == "__main__":  # without the peers that the other benchmarks install
    for name, figures in run(Path(sys.argv[1]), 1):
        print(name, figures, flush=True)
