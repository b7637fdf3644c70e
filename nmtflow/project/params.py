"""All of `params.yaml`, and the presets that fill it."""

import io
import re
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from nmtflow.batching.settings import BucketSettings
from nmtflow.corpus.settings import CleanSettings, CorpusSettings, Source
from nmtflow.decoding.settings import SearchSettings
from nmtflow.errors import NmtflowError
from nmtflow.generation.settings import BACK_TRANSLATED, BackTranslationSettings, DistillationSettings
from nmtflow.layout import PARAMS
from nmtflow.models.settings import ModelSettings
from nmtflow.probes.settings import ProbeEntry
from nmtflow.recipes.settings import AUTO, CHOOSABLE, RecipeSettings
from nmtflow.settings import (
    Settings,
    Shorthand,
    Texts,
    check_file_names,
    load_yaml,
    merged,
    parse,
    refuse_secrets,
    suggest,
)
from nmtflow.tracking.settings import PromotionSettings
from nmtflow.training.settings import LanguageModelEntry, TrainSettings
from nmtflow.vectors.settings import StageVectorSettings
from nmtflow.vocab.settings import VocabSettings

PRESETS = Path(__file__).parents[1] / "presets"
_NOT_PREPARATION = {"recipe", "model", "train", "glossary", "protect", "evaluate", "promotion"}
_NOT_PREPARATION |= {"language_models", "probes"}
_HEADING = "# Every setting of the pipeline; nmtflow's docs/settings.md explains each.\n"
_HEADING += "# DVC needs `language_models` and `probes` to be here: write `{}` for none.\n"
LANGUAGE_MODEL_PRESETS = ("language-model", "language-model-gpu")


@dataclass(kw_only=True)
class Params(Settings):
    corpus: CorpusSettings
    clean: CleanSettings = field(default_factory=CleanSettings)
    distillation: DistillationSettings = field(default_factory=DistillationSettings)
    back_translation: BackTranslationSettings = field(default_factory=BackTranslationSettings)
    recipe: RecipeSettings = field(default_factory=RecipeSettings)
    vocab: VocabSettings = field(default_factory=VocabSettings)
    buckets: BucketSettings = field(default_factory=BucketSettings)
    word2vec: StageVectorSettings = field(default_factory=StageVectorSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    glossary: str | None = None
    protect: Texts = field(default_factory=list)
    evaluate: SearchSettings = field(default_factory=SearchSettings)
    promotion: PromotionSettings = field(default_factory=PromotionSettings)
    language_models: dict[str, LanguageModelEntry] = field(default_factory=dict)
    probes: dict[str, ProbeEntry] = field(default_factory=dict)

    @classmethod
    def __get_pydantic_core_schema__(cls, kind: Any, schema_of: Any) -> Any:
        return Shorthand(_without_auto).__get_pydantic_core_schema__(kind, schema_of)

    def __post_init__(self) -> None:
        check_file_names(*self.language_models, *self.probes)
        refuse_secrets(asdict(self) | {"protect": []})  # a pattern may look like a URL
        if self.recipe.minutes and not self.recipe.chooses:
            raise ValueError("recipe.minutes steers the settings that are auto, and none is: set train.max_minutes")
        if self.protect:
            from nmtflow.text.glossary import compile_pattern

            for pattern in self.protect:
                compile_pattern(pattern)

    def as_written(self) -> dict[str, Any]:
        """As `params.yaml` has them."""
        values = asdict(self)
        for name in values["recipe"].pop("chooses"):
            section, key = name.split(".")
            values[section][key] = AUTO
        return values

    def whole_corpus(self) -> CorpusSettings:
        """With the sources that `clean` generates, in the order in which it adds them."""
        generated = []
        if self.distillation.is_on:
            generated.append(Source(path="distillation", weight=self.distillation.weight))
        if self.back_translation.is_on:
            generated.append(Source(path="back_translation", weight=self.back_translation.weight, tag=BACK_TRANSLATED))
        return replace(self.corpus, train=self.corpus.train + generated)

    def preparation(self) -> dict[str, Any]:
        """The sections that decide what a translator is trained on. A new one does, unless it is listed as apart."""
        apart = _NOT_PREPARATION if self.train.seed_embeddings == "word2vec" else {*_NOT_PREPARATION, "word2vec"}
        return {section.name: getattr(self, section.name) for section in fields(self) if section.name not in apart}


def _without_auto(values: Any) -> Any:
    """A setting that is `auto` is listed in `recipe.chooses`, and has its plain default until the recipe is chosen."""
    if not isinstance(values, dict) or not isinstance(values.get("recipe") or {}, dict):
        return values
    values = {section: dict(own) if isinstance(own, dict) else own for section, own in values.items()}
    chosen = []
    for name in CHOOSABLE:
        section, key = name.split(".")
        if isinstance(values.get(section), dict) and values[section].get(key) == AUTO:
            del values[section][key]
            chosen.append(name)
    return values | {"recipe": (values.get("recipe") or {}) | {"chooses": chosen}}


def load_params(path: Path = PARAMS) -> Params:
    return parse(Params, load_yaml(path.read_bytes(), str(path)) or {}, str(path))


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def preset_values(name: str) -> dict[str, Any]:
    """A preset holds only its differences from the defaults, or from the preset that it names as `base`."""
    if name not in preset_names():
        raise NmtflowError(f"no preset {name}; {suggest(name, preset_names())}")
    values = load_yaml((PRESETS / f"{name}.yaml").read_bytes(), name)
    return merged(preset_values(values.pop("base")), values) if "base" in values else values


def render(values: dict[str, Any]) -> str:
    """Every setting spelt out, so that `dvc params diff` and `dvc exp run -S` see real values."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width, yaml.representer.sort_base_mapping_type_on_output = False, 1000, False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.representer.add_representer(
        tuple, lambda own, pair: own.represent_sequence("tag:yaml.org,2002:seq", pair, True)
    )
    yaml.dump(parse(Params, values).as_written(), text)
    return _HEADING + re.sub(r"\n(?=\w)", "\n\n", text.getvalue())
