"""The end of `clean`, if distillation or back-translation is on: generated pairs join the real ones.

It is no stage of its own, because DVC cannot leave one out of the graph by a setting. Its models and translations are
kept in the project's state, so that `clean` can run again, or be killed, and repeat none of that work.
"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

from nmtflow.corpus.languages import likeness
from nmtflow.corpus.lines import read_blocks
from nmtflow.corpus.settings import CleanSettings, CorpusSettings
from nmtflow.corpus.sources import plain_texts
from nmtflow.errors import NmtflowError
from nmtflow.files import read_json, write_json
from nmtflow.generation.settings import GenerationSettings
from nmtflow.layout import GENERATED, is_experiment, root
from nmtflow.pretrained.hub import fetch_pretrained
from nmtflow.pretrained.settings import is_hub_name
from nmtflow.project.params import Params
from nmtflow.recipes.settings import CHOOSABLE, RecipeSettings
from nmtflow.settings import Settings
from nmtflow.stages.earlier import earlier_files

if TYPE_CHECKING:
    from nmtflow.generation.corpus import Corpus

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Generation(Settings):
    sections: dict[str, GenerationSettings]  # those that are on
    gflops: float
    device: str

    @classmethod
    def of(cls, params: Params) -> Self | None:
        both = {"distillation": params.distillation, "back_translation": params.back_translation}
        # Weights are for `bucket`.
        sections: dict[str, Any] = {name: replace(own, weight=1.0) for name, own in both.items() if own.is_on}
        return cls(sections=sections, gflops=params.recipe.gflops, device=params.train.device) if sections else None

    def user_files(self) -> list[Path]:
        return [file for own in self.sections.values() for file in [*_texts(own), *earlier_files(own.model)]]

    def add_to(self, folder: Path, sources: CorpusSettings, rules: CleanSettings) -> dict[str, Any]:
        """Appends to the cleaned training files in `folder`, and gives a report for each section."""
        from nmtflow.generation.corpus import Corpus
        from nmtflow.generation.translating import Generator

        corpus = Corpus(folder, sources.languages)
        reports = {}
        used: list[Path] = []
        with TemporaryDirectory(dir=folder.parent) as scratch:
            real = corpus.untagged_copy(sources.tags(), Path(scratch))
            for name, settings in self.sections.items():
                _check_language(name, _texts(settings), sources.languages)
            for name, settings in self.sections.items():
                backward = name == "back_translation"
                named, model = self._model(name, settings, real.reversed() if backward else real)
                texts = _texts(settings) if backward else [real.files("train")[0], *_texts(settings)]
                generator = Generator(model, settings.beam, rules.max_characters, self.device, root() / GENERATED)
                results = list(map(generator.translated, texts))
                reports[name] = corpus.add(results, backward, list(sources.held_out()), rules)
                if not backward:
                    reports[name]["models"] = self._scores(named, model, real)
                used += [model, *results]
        if not is_experiment():  # `prune` keeps these
            kept = [path.parent.name for path in used if path.is_relative_to(root() / GENERATED)]
            write_json(root() / GENERATED / "in-use.json", kept)
        return reports

    def _model(self, section: str, settings: GenerationSettings, real: Corpus) -> tuple[Path | None, Path]:
        """The one that is named, if any, and the one that translates."""
        from nmtflow.generation.training import trained_model

        named = _named_model(section, settings.model, real.languages) if settings.model else None
        if named and not (settings.fine_tune and is_hub_name(settings.model)):
            return named, named
        role = "teacher" if section == "distillation" else "backward model"
        recipe = RecipeSettings(minutes=settings.minutes, gflops=self.gflops, chooses=CHOOSABLE)
        model = trained_model(f"Training the {role}", real, recipe, named, self.device, root() / GENERATED)
        log.info("The %s is in %s", role, model)
        return named, model

    def _scores(self, named: Path | None, teacher: Path, real: Corpus) -> dict[str, Any]:
        from nmtflow.stages.comparing import remembered_scores

        models = {"teacher's parent": named, "teacher": teacher} if named and named != teacher else {"teacher": teacher}
        return {
            role: remembered_scores(role, model, {"test": real.lines("test")}, self.device)
            for role, model in models.items()
        }


def _texts(settings: GenerationSettings) -> list[Path]:
    return list(dict.fromkeys(file for path in settings.text for file in plain_texts(path, root())))


def _check_language(section: str, texts: list[Path], languages: tuple[str, str]) -> None:
    from nmtflow.corpus.identify import Side

    language = languages[0] if section == "distillation" else languages[1]
    for text in texts:
        lines = next(read_blocks(text, tolerant=True), [])
        if not any(map(bytes.strip, lines)):
            raise NmtflowError(f"{section}.text: {text} holds no text")
        side = Side(lines)
        if side.is_in(language) is False:
            raise NmtflowError(f"{section}.text must be in {language}, but {text} looks like {side.likeliest}")


def _named_model(section: str, name: str, languages: tuple[str, str]) -> Path:
    from nmtflow.tracking.registry import locate_model

    folder = fetch_pretrained(name, languages, root()) if is_hub_name(name) else locate_model(name)
    own = read_json(folder / "config.json").get("languages", ["?", "?"])
    if not is_hub_name(name) and not all(map(likeness, own, languages)):
        wanted, found = " to ".join(languages), " to ".join(own)
        raise NmtflowError(f"{section}.model must translate {wanted}, but {name} translates {found}")
    return folder
