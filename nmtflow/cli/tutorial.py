"""`nmtflow tutorial`: the flags and printed lines of TensorFlow's translate.py."""

import argparse
import math
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

from nmtflow.cli.options import input_blocks
from nmtflow.errors import NmtflowError
from nmtflow.project.params import Params, preset_values
from nmtflow.settings import merged, parse

_FLAGS: dict[str, Any] = {
    "learning_rate": 0.5,
    "learning_rate_decay_factor": 0.99,
    "max_gradient_norm": 5.0,
    "batch_size": 64,
    "size": 1024,
    "num_layers": 3,
    "from_vocab_size en_vocab_size": 40000,
    "to_vocab_size fr_vocab_size": 40000,
    "data_dir": Path(gettempdir()),
    "train_dir": Path(gettempdir()),
    "from_train_data": None,
    "to_train_data": None,
    "from_dev_data": None,
    "to_dev_data": None,
    "max_train_data_size": 0,
    "steps_per_checkpoint": 200,
    "max_steps": 0,
    "decode": False,
    "self_test": False,
    "use_fp16": False,
}


def run_tutorial(arguments: list[str]) -> None:
    flags = _parser().parse_args(arguments)
    if flags.self_test:
        _self_test()
    elif flags.decode:
        _decode(flags.train_dir)
    else:
        _train(flags, _recipe(flags))


def _parser() -> argparse.ArgumentParser:
    def truth(text: str) -> bool:
        return ["false", "true", "f", "t", "0", "1"].index(text.lower()) % 2 == 1

    parser = argparse.ArgumentParser("nmtflow tutorial", description=__doc__, allow_abbrev=False)
    for names, default in _FLAGS.items():
        spellings = dict.fromkeys(f"--{form}" for name in names.split() for form in (name, name.replace("_", "-")))
        if isinstance(default, bool):
            parser.add_argument(*spellings, type=truth, nargs="?", const=True, default=False, metavar="BOOL")
            parser.add_argument(f"--no{names}", dest=names, action="store_false", help=argparse.SUPPRESS)
        else:
            kind = type(default) if isinstance(default, int | float) else Path
            parser.add_argument(*spellings, type=kind, default=default, metavar="", help=f"default: {default}")
    return parser


def _recipe(flags: argparse.Namespace) -> Params:
    train = dict.fromkeys(("validate_every", "checkpoint_every", "log_every"), flags.steps_per_checkpoint) | {
        "learning_rate": flags.learning_rate,
        "plateau_factor": flags.learning_rate_decay_factor,
        "clip_at": flags.max_gradient_norm,
        "batch_sentences": flags.batch_size,
        "max_steps": flags.max_steps or 10**9 - 1,
    }
    changes = {"model": {"size": flags.size, "layers": flags.num_layers}, "train": train}
    return parse(Params, merged(preset_values("tutorial"), changes), "flags")


def _train(flags: argparse.Namespace, recipe: Params) -> list[float]:
    """Returns the dev loss at each checkpoint."""
    from nmtflow.cli.tutorial_data import prepare
    from nmtflow.decoding.scoring import perplexity
    from nmtflow.evaluation.scores import perplexities
    from nmtflow.files import fingerprint
    from nmtflow.models.store import save_model
    from nmtflow.training.session import training_session
    from nmtflow.training.translation import translation_job

    data, folder = prepare(flags, recipe), flags.train_dir / "translate"
    print(f"Creating {flags.num_layers} layers of {flags.size} units.")
    print(f"Left out {data.buckets.report['too_long']} pairs that fit no bucket.", flush=True)
    config, job = translation_job(data, recipe.model, recipe.train)
    dev, by_bucket, dev_losses = data.vocabulary.encode(*data.dev_text), {}, []

    def validate(model: Any, precision: Any) -> dict[str, float]:
        report = perplexities(model, *dev, data.buckets.edges)
        by_bucket.update({bucket["bucket"]: bucket["perplexity"] for bucket in report["buckets"]})
        save_model(folder, config, data.vocabulary, model)
        dev_losses.append(math.log(report["perplexity"]))
        return {"dev_loss": dev_losses[-1]}

    def print_progress(step: int, figures: dict[str, float]) -> None:
        rate, step_time = figures["learning_rate"], figures["step_seconds"]
        loss = perplexity(-figures["loss"], 1)
        print(f"global step {step} learning rate {rate:.4f} step-time {step_time:.2f} perplexity {loss:.2f}")
        for number, edges in enumerate(data.buckets.edges):
            value = by_bucket.get("{}x{}".format(*edges))
            print(
                f"  eval: bucket {number} perplexity {value:.2f}" if value else f"  eval: empty bucket {number}",
                flush=True,
            )

    # As in the original, only the model's shape and vocabularies tie a checkpoint to a run.
    identity = fingerprint(flags.size, flags.num_layers, data.vocabulary.source.pieces, data.vocabulary.target.pieces)
    run = flags.train_dir / f"translate.ckpt-{identity[:8]}"
    if not run.exists() and folder.exists():
        raise NmtflowError(f"{flags.train_dir} holds a model of another size or vocabulary: name another --train_dir")
    with training_session(run, replace(job, validate=validate), recipe.train, [print_progress]) as trained:
        save_model(folder, config, data.vocabulary, trained.model)
    return dev_losses


def _decode(train_dir: Path) -> None:
    from nmtflow.decoding.translator import Translator

    if not (train_dir / "translate").exists():
        raise NmtflowError(f"no checkpoint in {train_dir}: train first, with the same --train_dir")
    translator = Translator.load(train_dir / "translate")
    for lines in input_blocks():
        print("\n".join(translator.translate(lines, beam=1)))


def _self_test() -> None:
    print("Self-test for neural translation model.")
    with TemporaryDirectory() as folder:
        Path(folder, "from").write_text("a b\nc c\nd\na a a a\nc d e\n")
        Path(folder, "to").write_text("u u\nv\nw\nu u u u\nv w\n")
        places = [f"--{name}_dir={folder}" for name in ("data", "train")]
        places += [f"--{side}_train_data={folder}/{side}" for side in ("from", "to")]
        flags = _parser().parse_args(
            [*places, "--size=32", "--num_layers=2", "--steps_per_checkpoint=10", "--max_steps=30"]
        )
        losses = _train(flags, _recipe(flags))
    if not losses[-1] < losses[0]:
        raise NmtflowError("the self-test's loss did not fall")
