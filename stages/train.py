"""Trains the translator."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from nmtflow.errors import NmtflowError
from nmtflow.files import checksum, fingerprint, link, read_json, replacing, write_json
from nmtflow.layout import BUCKETS, CLEAN, HELD_OUT, IDS, REHEARSAL, REPORTS, SEEDS, SEEN, TRANSLATOR, VOCAB
from nmtflow.models.settings import ModelSettings
from nmtflow.parallel import cores
from nmtflow.project.params import Params
from nmtflow.recipes.settings import AUTO, RecipeSettings
from nmtflow.stages.earlier import earlier_files, earlier_model
from nmtflow.stages.inputs import TrainingInputs, user_file
from nmtflow.stages.snapshots import checksums
from nmtflow.stages.training import Training
from nmtflow.training.settings import TrainSettings

if TYPE_CHECKING:
    from nmtflow.text.glossary import Glossary

REPORT = REPORTS / "train.json"
HISTORY = REPORTS / "history.json"


@dataclass(kw_only=True)
class Inputs(TrainingInputs):
    languages: tuple[str, str]
    model: ModelSettings
    train: TrainSettings
    recipe: RecipeSettings
    split_off: list[str]  # the held-out sets that `clean` takes from the training text
    tags: list[str] = field(default_factory=list)
    glossary: str | None = None
    protect: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, params: Params, key: str) -> Self:
        split_off = [name for name, sources in params.corpus.held_out().items() if not sources]
        return cls(
            languages=params.corpus.languages,
            model=params.model,
            train=params.train,
            recipe=params.recipe.only("model.", "train."),
            split_off=split_off,
            tags=params.whole_corpus().tags(),
            glossary=params.glossary,
            protect=params.protect,
        )

    def user_files(self) -> list[Path]:
        glossary = [user_file(self.glossary)] if self.glossary else []
        return earlier_files(self.train.start_from) + glossary

    @property
    def stage(self) -> str:
        return "train"

    @property
    def loop(self) -> TrainSettings:
        return self.train

    @property
    def attempt(self) -> str:
        limits: dict[str, Any] = {"steps": self.train.max_steps, "minutes": self.train.max_minutes}
        limits |= {name: AUTO for name in limits if f"train.max_{name}" in self.recipe.chooses}
        return "-".join(f"{name}-{limit or 'any'}" for name, limit in limits.items())

    def shaping(self) -> dict[str, Any]:
        own_shape = {} if self.train.start_from else {"model": self.model}
        unshaping = {f"train.{name}" for name in self.train.unshaping()}
        recipe = replace(self.recipe, chooses=[name for name in self.recipe.chooses if name not in unshaping])
        return own_shape | {"languages": self.languages, "train": self.train, "recipe": recipe}

    def sources(self) -> dict[str, Any]:
        return {"parent": checksums(file for file in earlier_files(self.train.start_from) if _is_weights(file))}

    def outputs(self) -> list[Path]:
        return [TRANSLATOR, REPORT, HISTORY, HELD_OUT]

    def prepared(self) -> str:
        folders = [VOCAB, BUCKETS, SEEDS]
        return fingerprint(read_json(IDS / "texts.json"), self._texts(["dev"]), folders, self.sources())

    def keep_data(self, folder: Path) -> None:
        from nmtflow.stages.memory import note_what_is_learned

        for prepared in filter(Path.exists, (VOCAB, IDS, BUCKETS, SEEDS)):
            link(prepared, folder / prepared.name)
        for text in self._texts({"dev", *self.split_off}):
            link(text, folder / "held_out" / text.name)
        if parent := earlier_model(self.train.start_from, self.languages):
            link(parent, folder / "parent", copy=True)  # the user may write to theirs
        note_what_is_learned(folder, parent, self.languages, self.tags)

    def _texts(self, splits: Iterable[str]) -> list[Path]:
        return [CLEAN / f"{split}.{code}" for split in splits for code in self.languages]


def run(inputs: Inputs) -> None:
    from nmtflow.text.glossary import Glossary

    terms = user_file(inputs.glossary) if inputs.glossary else None
    glossary = Glossary.read(terms, inputs.languages, inputs.protect)  # now, so that a fault shows before training
    training = Training.open(inputs)
    if "TORCHELASTIC_RUN_ID" in os.environ:  # one of several processes; their launcher delivers
        _train(inputs, training)
        return
    if not training.is_finished():
        _train(inputs, training)
    if training.is_finished():  # of several machines, only the first has the result
        training.deliver(partial(_put_glossary, glossary))


def _put_glossary(glossary: Glossary, folder: Path) -> None:
    """It can change without training, so it is no part of the result: it joins the model as that is delivered."""
    from nmtflow.text.glossary import FILE_NAME

    (folder / FILE_NAME).unlink(missing_ok=True)
    config = read_json(folder / "config.json")
    files = {name: digest for name, digest in config["files"].items() if name != FILE_NAME}
    if glossary.terms or glossary.protect:
        glossary.save(folder)
        files[FILE_NAME] = checksum(folder / FILE_NAME)
    if files != config["files"]:
        write_json(folder / "config.json", config | {"files": files})


def _train(inputs: Inputs, training: Training) -> None:
    from nmtflow.models.store import save_model
    from nmtflow.stages.session import session_of
    from nmtflow.stages.translator_job import plan_training
    from nmtflow.training.checkpoints import Checkpoints
    from nmtflow.training.loop import train
    from nmtflow.training.processes import is_writer, torchrun_command

    kept = training.run.data
    if launcher := torchrun_command(inputs.train):
        _launch([*launcher, "-m", "nmtflow", "stage", inputs.stage], inputs.train.processes)
        return
    plan = plan_training(inputs, training)
    settings, shape = plan.settings, plan.config.model
    if not is_writer():
        train(plan.job, settings, Checkpoints(training.run.folder, settings, inputs.attempt))
        return
    texts = read_json(kept / "ids/texts.json")
    texts |= {(CLEAN / text.name).as_posix(): checksum(text) for text in sorted(kept.glob("held_out/dev.*"))}
    used = {"model": asdict(shape), "train": asdict(settings)}
    with session_of(training, plan.job, plan.title, used, texts, settings) as session:
        model, report, history, held_out = (session.result / output for output in inputs.outputs())
        trained = session.trained
        # A fine-tuned model knows more words than its corpus has, so a shortlist from that would hide them.
        lexicon = None if (kept / "parent").exists() else plan.data.lexicon
        save_model(model, plan.config, plan.data.vocabulary, trained.model, lexicon)
        for name in (SEEN, REHEARSAL):
            if (kept / name).exists():
                link(kept / name, model / name)
        write_json(report, trained.report() | {"recipe": plan.summary, "mlflow_run": session.tracked.id})
        rows = trained.progress.history
        blank = dict.fromkeys(name for row in rows for name in row)  # DVC plots only rows with the same keys
        write_json(history, [blank | row for row in rows])
        write_split_off(inputs, kept / "held_out", held_out)
        session.tracked.facts({"train": trained.report()})


def write_split_off(inputs: Inputs, texts: Path, folder: Path) -> None:
    with replacing(folder, folder=True) as draft:
        (draft / ".keep").touch()  # DVC warns about an empty output
        for split in inputs.split_off:
            for text in texts.glob(f"{split}.*"):
                link(text, draft / text.name)


def _is_weights(file: Path) -> bool:
    return file.suffix in (".safetensors", ".bin")


def _launch(command: list[str], processes: int) -> None:
    owners = f"{os.environ.get('NMTFLOW_OWNERS', '')} {os.getpid()}"
    environment = {"OMP_NUM_THREADS": str(max(1, cores() // processes))} | os.environ | {"NMTFLOW_OWNERS": owners}
    with subprocess.Popen(command, env=environment) as launcher:
        try:
            if launcher.wait():
                raise NmtflowError("a training process failed; its message is above")
        except KeyboardInterrupt:
            launcher.terminate()  # which lets the processes save
            launcher.wait()
            raise
