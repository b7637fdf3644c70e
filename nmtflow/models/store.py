"""The model folder: `config.json`, `model.safetensors` and the tokenisers. Nothing in it is ever unpickled."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
import torch

from nmtflow.alignment.lexicon import FILE_NAME as LEXICON_FILE
from nmtflow.alignment.lexicon import Lexicon
from nmtflow.errors import NmtflowError
from nmtflow.files import checksum, read_json, replacing, write_json
from nmtflow.models.base import EncoderDecoder, TokenModel
from nmtflow.models.decoder import Decoder
from nmtflow.models.language_model import RecurrentLanguageModel
from nmtflow.models.pretrained import PretrainedTranslator
from nmtflow.models.rnn import RecurrentTranslator
from nmtflow.models.settings import LanguageModelSettings, ModelSettings, PretrainedSettings
from nmtflow.models.transformer import Transformer
from nmtflow.models.tutorial import TutorialTranslator
from nmtflow.settings import Count, Positive, Settings, parse
from nmtflow.vocab.tokenizers import Vocabulary

FORMAT_VERSION = 2  # 1 has no marks, text profile, lexicon or glossary
ARCHITECTURES: dict[str, Callable[..., EncoderDecoder]] = {
    "transformer": Transformer,
    "rnn": RecurrentTranslator,
    "tutorial": TutorialTranslator,
}


@dataclass(kw_only=True)
class TranslatorConfig(Settings):
    model: ModelSettings
    languages: tuple[str, str]
    max_source_tokens: Count  # the longest source in training
    length_ratio: Positive  # target tokens per source token in training
    pretrained: PretrainedSettings | None = None
    is_fine_tuned: bool = False
    kind = "translator"

    def build(self, vocabulary: Vocabulary) -> TokenModel:
        if self.pretrained:
            return PretrainedTranslator(self.pretrained, vocabulary.target.pieces)
        source_size = None if vocabulary.joint else len(vocabulary.source)
        return ARCHITECTURES[self.model.architecture](self.model, source_size, len(vocabulary.target))


@dataclass(kw_only=True)
class LanguageModelConfig(Settings):
    model: LanguageModelSettings
    kind = "language model"

    def build(self, vocabulary: Vocabulary) -> RecurrentLanguageModel:
        return RecurrentLanguageModel(self.model, len(vocabulary.target))


def save_model[Config: (TranslatorConfig, LanguageModelConfig)](
    folder: Path,
    config: Config,
    vocabulary: Vocabulary,
    model: Decoder,
    lexicon: Lexicon | None = None,
) -> None:
    with replacing(folder, folder=True) as draft:
        vocabulary.save(draft)
        if lexicon:
            lexicon.save(draft / LEXICON_FILE)
        (draft / "model.safetensors").write_bytes(safetensors.torch.save(model.state_dict()))
        files = {file.name: checksum(file) for file in sorted(draft.iterdir())}
        head = {"format_version": FORMAT_VERSION, "kind": config.kind, "files": files}
        write_json(draft / "config.json", head | asdict(config))


def load_model[Config: (TranslatorConfig, LanguageModelConfig)](
    folder: Path, kind: type[Config], device: torch.device
) -> tuple[Config, Vocabulary, TokenModel]:
    path = folder / "config.json"
    if not path.is_file():
        raise NmtflowError(f"no model in {folder}: train one with `dvc repro`, or name its folder with --model")
    try:
        stored = read_json(path)
        if (version := stored.pop("format_version")) > FORMAT_VERSION:
            raise NmtflowError(f"{folder} has format {version}; this nmtflow reads up to {FORMAT_VERSION}: upgrade it")
        if (found := stored.pop("kind")) != kind.kind:
            raise NmtflowError(f"{folder} holds a {found}, not a {kind.kind}")
        files = dict(stored.pop("files"))
    except (json.JSONDecodeError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise NmtflowError(f"{path} is damaged or not nmtflow's ({type(error).__name__}: {error})") from None
    for name, expected in files.items():
        if not (folder / name).is_file():
            raise NmtflowError(f"the model in {folder} is incomplete: {name} is missing")
        if checksum(folder / name) != expected:
            raise NmtflowError(f"the model in {folder} is damaged: {name} does not match its checksum")
    config, vocabulary = parse(kind, stored, str(path)), Vocabulary.load(folder)
    with torch.random.fork_rng([]):  # loading leaves the caller's random numbers alone
        model = config.build(vocabulary)
    try:
        model.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    except RuntimeError:
        raise NmtflowError(f"the model in {folder} is damaged: its weights do not fit config.json") from None
    return config, vocabulary, model.to(device).eval()


def load_lexicon(folder: Path) -> Lexicon | None:
    return Lexicon.load(folder / LEXICON_FILE) if (folder / LEXICON_FILE).exists() else None
