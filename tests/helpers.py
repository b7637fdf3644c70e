"""Small corpora, models and projects for the tests."""

import os
import random
import signal
import socket
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from nmtflow.corpus.phrasebook import phrasebook
from nmtflow.vocab.learn import learn_tokenizer
from nmtflow.vocab.settings import TokenizerSettings
from nmtflow.vocab.tokenizers import Vocabulary

CHECKOUT = Path(__file__).parents[1]
SHARED = CHECKOUT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs the real corpora in ../shared")
TINY = {
    "recipe.gflops": 500,
    "vocab.size": 500,
    "model.layers": 1,
    "model.size": 64,
    "model.feed_forward": 64,
    "model.dropout": 0.1,
    "train.max_steps": 60,
    "train.batch_tokens": 512,
    "train.warmup_steps": 10,
    "train.learning_rate": 0.01,
    "train.checkpoint_every": 20,
    "train.log_every": 5,
    "word2vec.epochs": 2,
}
pairs_of = cache(lambda split: phrasebook()[split])


def sides(pairs):
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def write_pairs(prefix, pairs, languages=("en", "fr")):
    prefix.parent.mkdir(parents=True, exist_ok=True)
    paths = [Path(f"{prefix}.{language}") for language in languages]
    for path, lines in zip(paths, sides(pairs), strict=True):
        path.write_bytes("".join(line + "\n" for line in lines).encode())
    return paths


def tokenizer_for(lines, **settings):
    return learn_tokenizer(Counter(" ".join(lines).split(" ")), TokenizerSettings(**settings))


def data_of(pairs, dev, **vocab):
    from nmtflow.batching.buckets import make_buckets
    from nmtflow.batching.settings import BucketSettings
    from nmtflow.training.translation import TranslationData

    tokenizer = tokenizer_for([text for pair in pairs for text in pair], **vocab)
    vocabulary = Vocabulary(tokenizer, tokenizer)
    ids = vocabulary.encode(*sides(pairs))
    return TranslationData(("en", "fr"), vocabulary, ids, make_buckets(*ids, BucketSettings(count=3)), sides(dev))


@cache
def copying_data():
    """A few letters, to be written again as capitals."""
    choose = random.Random(0)
    lines = [" ".join(choose.choices("abcdefgh", k=choose.randint(2, 5))) for _ in range(1100)]
    pairs = [(line, line.upper()) for line in lines]
    return data_of(pairs[100:], pairs[:100], kind="word")


def fit(folder, data=None, model=None, listeners=(), finish=True, wrap=lambda job: job, **settings):
    """Trains a tiny translator, with its checkpoints in `folder`. Returns it with the run's progress."""
    from nmtflow.decoding.translator import Translator
    from nmtflow.models.settings import ModelSettings
    from nmtflow.training.checkpoints import Checkpoints
    from nmtflow.training.loop import train
    from nmtflow.training.settings import TrainSettings
    from nmtflow.training.translation import translation_job

    data = data or copying_data()
    shape = ModelSettings(**{"layers": 1, "size": 32, "heads": 2, "feed_forward": 64} | (model or {}))
    usual = {"max_steps": 40, "batch_tokens": 192, "warmup_steps": 5, "learning_rate": 0.02, "device": "cpu"}
    loop = TrainSettings(**usual | settings)
    config, job = translation_job(data, shape, loop)
    checkpoints = Checkpoints(folder, loop)
    checkpoints.begin()
    trained = train(wrap(job), loop, checkpoints, listeners)
    if finish:
        checkpoints.finish()
    return Translator(config, data.vocabulary, trained.model), trained.progress


def train_on_phrasebook(folder, architecture):
    from nmtflow.models.store import save_model

    data = data_of(pairs_of("train")[:5000], pairs_of("dev")[:20], size=900)
    shape = {"architecture": architecture, "size": 64, "heads": 4, "dropout": 0.0}
    translator, _ = fit(folder / "run", data, shape, max_steps=300, batch_tokens=512, learning_rate=0.01)
    save_model(folder / "model", translator.config, translator.vocabulary, translator.model)
    return folder / "model"


def run(*command, cwd=None, stdin="", code=0, env=None):
    """Runs a command as a user would, and checks its exit status."""
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        env=os.environ | (env or {}),
        timeout=900,
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert result.returncode == code, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def refusal(*command, **options):
    """The one line with which a command fails."""
    *_, line = (result := run(*command, code=1, **options)).stderr.splitlines()
    assert line.startswith("nmtflow: ") and "Traceback" not in result.stderr, result.stderr
    return line


def own_project(folder, pairs=1500, held_out_pairs=40, **settings):
    """A project with tiny settings, on the files in its folder `text`."""
    write_pairs(folder / "text/train/first", pairs_of("train")[:pairs])
    for split in ("dev", "test"):
        write_pairs(folder / "text" / split, pairs_of(split)[:held_out_pairs])
    paths = [f"--{split}={folder / 'text' / split}" for split in ("train", "dev", "test")]
    run("nmtflow", "init", folder, *paths, *(f"--set={key}={value}" for key, value in (TINY | settings).items()))
    return folder


def set_params(folder, **changes):
    from nmtflow.project.params import render
    from nmtflow.settings import assign, load_yaml

    path = folder / "params.yaml"
    values = assign(load_yaml(path.read_bytes(), ""), [f"{key}={value}" for key, value in changes.items()])
    path.write_text(render(values), encoding="utf-8")


def repro(folder, *arguments, **options):
    """The stages that `dvc repro` ran."""
    lines = run("dvc", "repro", *arguments, cwd=folder, **options).stdout.splitlines()
    return [line.split("'")[1] for line in lines if line.startswith("Running stage")]


def states(folder, **options):
    """What `nmtflow status` says of each stage."""
    return dict(line.split(None, 1) for line in run("nmtflow", "status", cwd=folder, **options).stdout.splitlines())


def copy_project(project, folder):
    """With its hard links and times, as moving it would."""
    run("cp", "-a", project, folder)
    return folder


def newest_step(project, stage="train"):
    checkpoints = project.glob(f".nmtflow/checkpoints/{stage}/*/*/step-*")
    return max((int(path.stem.split("-")[1]) for path in checkpoints), default=0)


@contextmanager
def training_in(project, *targets, env=None):
    """Runs `dvc repro` until it has saved a new checkpoint. It is paused in the block, and then gets a Ctrl-C."""

    def checkpoints():
        return set(project.glob(".nmtflow/checkpoints/*/*/*/step-*"))

    before = checkpoints()
    options = {"cwd": project, "env": os.environ | (env or {}), "stdout": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen(["dvc", "repro", *targets], **options) as dvc:
        try:
            wait_for(lambda: checkpoints() - before or dvc.poll() is not None, 600)
            os.killpg(dvc.pid, signal.SIGSTOP)
            yield
        finally:
            os.killpg(dvc.pid, signal.SIGINT)
            os.killpg(dvc.pid, signal.SIGCONT)
    assert dvc.returncode, "it finished before it could be stopped"


def as_installed(source):
    """The environment in which commands run the nmtflow in `source`, a copy of some checkout."""
    for package in ("stages", "pipelines"):
        (source / package).rename(source / "nmtflow" / package)
    return {"PYTHONPATH": str(source)}


def mlflow_client(folder):
    from mlflow import MlflowClient

    uri = f"sqlite:///{folder}/.nmtflow/mlflow/mlflow.db"
    return MlflowClient(uri, uri)


def mlflow_runs(client):
    return client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value
