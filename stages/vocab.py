from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from nmtflow.corpus.lines import text_bytes
from nmtflow.files import write_json
from nmtflow.layout import REPORTS, VOCAB
from nmtflow.pretrained.settings import is_hub_name
from nmtflow.project.outputs import output_folder
from nmtflow.project.params import Params
from nmtflow.recipes.rule import choose_vocab
from nmtflow.recipes.settings import RecipeSettings
from nmtflow.stages.earlier import earlier_files, earlier_model
from nmtflow.stages.inputs import StageInputs, clean_file
from nmtflow.vocab.settings import VocabSettings


@dataclass(kw_only=True)
class Inputs(StageInputs):
    languages: tuple[str, str]
    vocab: VocabSettings
    recipe: RecipeSettings
    tags: list[str]
    start_from: str | None

    @classmethod
    def of(cls, params: Params, key: str) -> Self:
        return cls(
            languages=params.corpus.languages,
            vocab=params.vocab,
            recipe=params.recipe.only("vocab."),
            tags=params.whole_corpus().tags(),
            start_from=params.train.start_from,
        )

    def user_files(self) -> list[Path]:
        files = earlier_files(self.start_from)
        if is_hub_name(self.start_from):
            return files
        return [file for file in files if file.stem in ("joint", "source", "target")]


def run(inputs: Inputs) -> None:
    from nmtflow.vocab.learn import adapt_vocabulary, coverage, learn_vocabulary, sample_words
    from nmtflow.vocab.tokenizers import Vocabulary

    settings, languages = inputs.vocab, inputs.languages
    texts = [clean_file("train", code) for code in languages]
    notes: dict[str, Any] = {}
    if earlier := earlier_model(inputs.start_from, languages):
        # Its weights mean nothing under other ids.
        vocabulary, notes = adapt_vocabulary(Vocabulary.load(earlier), texts, languages, settings, inputs.tags)
    else:
        if inputs.recipe.chooses:
            settings = choose_vocab(inputs.recipe, settings, text_bytes(texts[1]))
        vocabulary = learn_vocabulary(texts, settings, inputs.tags)
    with output_folder(VOCAB) as folder:
        vocabulary.save(folder)
    # Measured on dev: the training sample would flatter the vocabulary that was learned from it.
    sides = zip(languages, (vocabulary.source, vocabulary.target), strict=True)
    report = {code: coverage(side, sample_words(clean_file("dev", code), settings.sample)) for code, side in sides}
    write_json(REPORTS / "vocab.json", report | notes)
