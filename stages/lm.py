import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from nmtflow.corpus.sources import resolve
from nmtflow.files import checksum, fingerprint, read_json, write_json
from nmtflow.layout import MODELS, REPORTS, root, state
from nmtflow.project.params import Params
from nmtflow.stages.inputs import TrainingInputs, user_file
from nmtflow.stages.snapshots import checksums
from nmtflow.stages.training import Training
from nmtflow.training.settings import LanguageModelEntry, LoopSettings

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Inputs(TrainingInputs):
    name: str
    entry: LanguageModelEntry

    @classmethod
    def of(cls, params: Params, key: str) -> Self:
        return cls(name=key, entry=params.language_models[key])

    def user_files(self) -> list[Path]:
        return [self.text(split) for split in ("train", "dev", "test") if self._is_users(split)]

    @property
    def stage(self) -> str:
        return f"lm@{self.name}"

    @property
    def loop(self) -> LoopSettings:
        return self.entry.training

    def shaping(self) -> dict[str, Any]:
        return {"entry": self.entry}

    def sources(self) -> dict[str, Any]:
        return {
            split: checksums([self.text(split)]) if self._is_users(split) else getattr(self.entry, split)
            for split in ("train", "dev")
        }

    def outputs(self) -> list[Path]:
        return [MODELS / "lm" / self.name, REPORTS / f"lm/{self.name}.json"]

    def prepared(self) -> str:
        return fingerprint(self.text("train"), self.text("dev"))

    def keep_data(self, folder: Path) -> None:
        from nmtflow.vocab.encode import encode_file
        from nmtflow.vocab.learn import learn_tokenizer, sample_words
        from nmtflow.vocab.tokenizers import Vocabulary

        settings = self.entry.vocab
        tokenizer = learn_tokenizer(sample_words(self.text("train"), settings.sample), settings)
        (folder / "vocab").mkdir()
        Vocabulary(tokenizer, tokenizer).save(folder / "vocab")
        for split in ("train", "dev"):
            encode_file(self.text(split), tokenizer, folder / split)

    def text(self, split: str) -> Path:
        path = getattr(self.entry, split)
        return user_file(path) if self._is_users(split) else Path(path)

    def _is_users(self, split: str) -> bool:
        """Otherwise a stage writes it."""
        return resolve(getattr(self.entry, split), root()).is_absolute()


def run(inputs: Inputs) -> None:
    training = Training.open(inputs)
    if not training.is_finished():
        _train(inputs, training)
    training.deliver()
    _score(inputs, training)


def _train(inputs: Inputs, training: Training) -> None:
    from nmtflow.batching.sequences import Sequences
    from nmtflow.models.store import LanguageModelConfig, save_model
    from nmtflow.stages.session import session_of
    from nmtflow.training.language_modelling import language_model_job
    from nmtflow.vocab.tokenizers import Vocabulary

    entry, kept = inputs.entry, training.run.data
    vocabulary = Vocabulary.load(kept / "vocab")
    job = language_model_job(entry, vocabulary, Sequences.open(kept / "train"), Sequences.open(kept / "dev"))
    digests = {getattr(entry, split): checksum(inputs.text(split)) for split in ("train", "dev", "test")}
    with session_of(training, job, inputs.stage, asdict(entry), digests) as session:
        model, report = (session.result / output for output in inputs.outputs())
        save_model(model, LanguageModelConfig(model=entry.model), vocabulary, session.trained.model)
        write_json(report, {"train": session.trained.report()})
        session.tracked.files(model)


def _score(inputs: Inputs, training: Training) -> None:
    """Apart from training, because another test text needs no other model."""
    from nmtflow.batching.sequences import Sequences
    from nmtflow.hardware import pick_device
    from nmtflow.models.store import LanguageModelConfig, load_model
    from nmtflow.stages.session import tracked_run
    from nmtflow.training.language_modelling import evaluate_text
    from nmtflow.vocab.encode import encode_file

    folder, report = inputs.outputs()
    _, vocabulary, model = load_model(folder, LanguageModelConfig, pick_device(inputs.loop.device))
    scores = {}
    with TemporaryDirectory(dir=state(), ignore_cleanup_errors=True) as scratch:
        for split in ("dev", "test"):
            text, ids = inputs.text(split), Path(scratch, split)
            encode_file(text, vocabulary.target, ids)
            scores[split] = evaluate_text(model, Sequences.open(ids), text, inputs.entry.stream)
    log.info("test: perplexity %(perplexity).2f, %(bits_per_character).3f bits per character", scores["test"])
    trained = read_json(report)["train"]
    write_json(report, scores | {"train": trained})
    with tracked_run(training, inputs.stage) as tracked:
        tracked.metrics(scores, trained["steps"])
