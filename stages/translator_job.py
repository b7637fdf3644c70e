"""What `train` trains, from the run's own data, which stays as it was whatever the data stages have written since."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nmtflow.batching.buckets import Buckets
from nmtflow.batching.sequences import Sequences
from nmtflow.batching.settings import batch_count
from nmtflow.corpus.lines import read_lines
from nmtflow.decoding.translator import Translator
from nmtflow.errors import NmtflowError
from nmtflow.models.store import TranslatorConfig, load_lexicon
from nmtflow.project.runs import RecipeFile
from nmtflow.recipes.applying import choose_for
from nmtflow.recipes.rule import PRETRAINED_EPOCHS, Chosen
from nmtflow.recipes.settings import CHOOSABLE
from nmtflow.schemas import read_record, write_record
from nmtflow.stages.memory import TO_REHEARSE
from nmtflow.stages.training import Training
from nmtflow.training.loop import Job
from nmtflow.training.rehearsal import with_rehearsal
from nmtflow.training.settings import TrainSettings
from nmtflow.training.translation import TranslationData, translation_job
from nmtflow.vocab.tokenizers import Vocabulary

if TYPE_CHECKING:
    from nmtflow.stages.train import Inputs

_SHOWN_OF_MODEL = ("architecture", "layers", "decoder_layers", "size", "heads", "feed_forward", "dropout", "rotary")
log = logging.getLogger(__name__)


@dataclass
class Plan:
    data: TranslationData
    config: TranslatorConfig
    settings: TrainSettings
    job: Job

    @property
    def title(self) -> str:
        shape, pretrained = self.config.model, self.config.pretrained
        layers = f"{shape.layers}+{shape.decoder_layers or shape.layers}"
        name = Path(pretrained.name).name if pretrained else f"{shape.architecture} {layers}x{shape.size}"
        return f"{name} {'-'.join(self.data.languages)}"

    @property
    def summary(self) -> dict[str, Any]:
        """The settings that were really used, whether they were stated, chosen or the parent's."""
        model, train = asdict(self.config.model), asdict(self.settings)
        pretrained = self.config.pretrained
        return {
            "vocab": {"size": len(self.data.vocabulary.target)},
            "model": {"name": pretrained.name} if pretrained else {name: model[name] for name in _SHOWN_OF_MODEL},
            "train": {name: value for name, value in train.items() if f"train.{name}" in CHOOSABLE},
        }


def plan_training(inputs: Inputs, training: Training) -> Plan:
    kept = training.run.data
    data = _data(kept, inputs.languages)
    parent = Translator.load(kept / "parent", "cpu") if (kept / "parent").exists() else None
    if parent and not data.vocabulary.extends(parent.vocabulary):
        raise NmtflowError(f"{inputs.train.start_from} now has another vocabulary: run `dvc repro --force vocab`")
    chosen = _as_first_chosen(choose_for(inputs.recipe, inputs.model, inputs.train, data, parent), inputs, training)
    config, job = translation_job(data, chosen.model, chosen.train, parent, sorted(kept.glob("seeds/*.bin")))
    if parent and not config.pretrained and chosen.train.rehearsal_share and (kept / TO_REHEARSE).exists():
        job.batch = with_rehearsal(job.batch, parent, read_lines(kept / TO_REHEARSE), chosen.train)
    plan = Plan(data, config, chosen.train, job)
    if config.pretrained and "train.max_steps" not in inputs.recipe.chooses:
        _warn_of_overfitting(chosen.train, data)
    if chosen.minutes is not None:
        steps = f"{chosen.train.max_steps:,} steps" if chosen.train.max_steps else "steps"
        duration = "under a minute" if chosen.minutes < 1 else f"about {chosen.minutes:.0f} min"
        log.info("Recipe: %s, %s of %d tokens. It will take %s", plan.title, steps, chosen.train.batch_tokens, duration)
    return plan


def _warn_of_overfitting(settings: TrainSettings, data: TranslationData) -> None:
    rows = [row for row in data.buckets.report["buckets"] if row["pairs_per_epoch"]]
    batches = sum(batch_count(row, settings.batch_tokens, settings.batch_sentences) for row in rows)
    usual_steps = PRETRAINED_EPOCHS * batches // settings.accumulate
    if (settings.max_steps or 0) > 5 * usual_steps and not (settings.keep_best or settings.patience):
        log.warning("A pretrained model needs about %d steps here: set train.max_steps to that, or auto", usual_steps)


def _data(kept: Path, languages: tuple[str, str]) -> TranslationData:
    sides = Sequences.open(kept / "ids/source"), Sequences.open(kept / "ids/target")
    dev_source, dev_target = (read_lines(kept / f"held_out/dev.{code}") for code in languages)
    vocabulary, buckets = Vocabulary.load(kept / "vocab"), Buckets.load(kept / "buckets")
    return TranslationData(languages, vocabulary, sides, buckets, (dev_source, dev_target), load_lexicon(kept / "ids"))


def _as_first_chosen(chosen: Chosen, inputs: Inputs, training: Training) -> Chosen:
    """A run keeps the values that it began with, even under a later version's rule."""
    if not inputs.recipe.chooses:
        return chosen
    recipe, note = inputs.recipe, training.run.folder / "recipe.json"
    if not note.exists():
        train = {key: value for key, value in asdict(chosen.train).items() if f"train.{key}" in recipe.chooses}
        train.pop("max_minutes", None)  # it must give way if the steps are raised
        write_record(note, RecipeFile(asdict(chosen.model), train))
    first = read_record(note, RecipeFile)
    model = recipe.filled("model", chosen.model, **first.model)
    return Chosen(model, recipe.filled("train", chosen.train, **first.train), chosen.minutes)
