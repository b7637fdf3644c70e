"""A folder in Hugging Face's layout as a translator of ours. No code in it is run, and only tensors are unpickled."""

import base64
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nmtflow.batching.batches import Batch
from nmtflow.errors import NmtflowError
from nmtflow.files import read_json
from nmtflow.models.pretrained import NEVER, PretrainedTranslator
from nmtflow.models.settings import ModelSettings, PretrainedSettings
from nmtflow.models.store import TranslatorConfig, save_model
from nmtflow.pretrained.prompts import Languages, own_languages, prefixes
from nmtflow.text.profile import Profile
from nmtflow.tokens import BOS, EOS, RESERVED, UNK
from nmtflow.vocab.pretrained import Library, PretrainedTokenizer
from nmtflow.vocab.tokenizers import Vocabulary

NETWORKS = {"marian": "MarianMTModel", "t5": "T5ForConditionalGeneration", "m2m_100": "M2M100ForConditionalGeneration"}
MAX_SOURCE_TOKENS = 128  # these models learned from sentences, and drop parts of longer texts
LENGTH_RATIO = 1.5
# These would have `transformers` fetch and run other code.
_IGNORED_SETTINGS = ("_", "auto_map", "attn_implementation", "experts_implementation", "quantization_config")


def read_config(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise NmtflowError("it has no config.json, so it is not a Hugging Face model")
    config = read_json(path)
    if not isinstance(config, dict):
        raise NmtflowError("its config.json is not a JSON object")
    if "format_version" in config:
        raise NmtflowError("it is a model folder of nmtflow's: name it without hf:")
    if config.get("model_type") not in NETWORKS:
        raise NmtflowError(f"its type is {config.get('model_type')}; nmtflow runs Marian, T5, M2M100 and NLLB")
    if not config.get("share_encoder_decoder_embeddings", True):
        raise NmtflowError("nmtflow does not run Marian models with a separate vocabulary for each language")
    return {name: value for name, value in config.items() if not name.startswith(_IGNORED_SETTINGS)}


def convert(folder: Path, name: str, revision: str, languages: Languages | None, destination: Path) -> None:
    config = read_config(folder / "config.json")
    tokenizer = _load_tokenizer(folder, config["model_type"])
    languages = languages or own_languages(tokenizer)
    if languages is None:
        raise NmtflowError("outside a project, end its name with the two languages, as in hf:NAME:en:fr")
    their_pieces = _pieces(tokenizer, config["vocab_size"])
    source_prefix, target_prefix = prefixes(config, tokenizer, their_pieces, languages)
    network = _load_network(folder, config)

    # Their id for each of ours. They have none for our start token, so it borrows a row and is never predicted.
    special = [tokenizer.pad_token_id, tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id]
    rows = special + [number for number in range(len(their_pieces)) if number not in special]
    pieces = [their_pieces[row] for row in rows]
    pieces[BOS] = f"<{RESERVED[BOS]}>"
    settings = PretrainedSettings(
        name=name,
        revision=revision,
        network=config,
        source_prefix=source_prefix,
        target_prefix=[their_pieces[config.get("decoder_start_token_id", tokenizer.pad_token_id)], *target_prefix],
        tied=torch.equal(network.get_input_embeddings().weight, network.get_output_embeddings().weight),
    )
    model = PretrainedTranslator(settings, pieces)
    weights = _weights(network, rows)
    model.load_state_dict({key: weights[key] for key in model.state_dict()}, assign=True)
    _check_agreement(model.eval(), network, rows)
    our_config = TranslatorConfig(
        model=_shape(network.config),
        languages=languages,
        max_source_tokens=MAX_SOURCE_TOKENS,
        length_ratio=LENGTH_RATIO,
        pretrained=settings,
    )
    save_model(destination, our_config, _vocabulary(tokenizer, pieces), model)


def _load_tokenizer(folder: Path, model_type: str) -> Any:
    import transformers

    match model_type:
        case "marian":
            kind = "MarianTokenizer"
        case "t5":
            kind = "T5Tokenizer"
        case _:
            kind = "M2M100Tokenizer" if (folder / "vocab.json").exists() else "NllbTokenizer"
    if not any(file.suffix in (".model", ".spm") or file.name == "tokenizer.json" for file in folder.iterdir()):
        raise NmtflowError("it has no tokeniser")  # `transformers` would make up an empty one
    return getattr(transformers, kind).from_pretrained(folder, local_files_only=True)


def _load_network(folder: Path, config: dict[str, Any]) -> Any:
    import transformers

    kind = getattr(transformers, NETWORKS[config["model_type"]])
    network, report = kind.from_pretrained(
        folder,
        config=kind.config_class.from_dict(dict(config)),
        attn_implementation="eager",
        dtype=torch.float32,
        local_files_only=True,
        weights_only=True,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):
        raise NmtflowError(f"its weights lack {missing[0]}")
    return network


def _pieces(tokenizer: Any, size: int) -> list[str]:
    """A name for each row of the table, which may have more than the tokeniser uses."""
    ids = tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})
    names = {number: piece for piece, number in ids.items()}
    return [names.get(number, _unused(number)) for number in range(size)]


def _unused(number: int) -> str:
    return f"<unused {number}>"


def _weights(network: Any, rows: list[int]) -> dict[str, torch.Tensor]:
    output_table = network.get_output_embeddings().weight.detach()
    bias = getattr(network, "final_logits_bias", torch.zeros(len(output_table))).flatten()[rows]
    bias[BOS] = NEVER
    return {
        **network.get_encoder().state_dict(prefix="encoder."),
        **network.get_decoder().state_dict(prefix="decoder."),
        "target_table": network.get_input_embeddings().weight.detach()[rows],
        "output_table": output_table[rows],
        "output_bias": bias,
    }


@torch.no_grad()
def _check_agreement(model: PretrainedTranslator, network: Any, rows: list[int]) -> None:
    """A variant, or a release of `transformers`, that we ran differently would translate badly without a word."""
    sentence = [UNK + 3, UNK + 2, UNK + 1, EOS]
    ours = model.score(Batch(np.array([sentence]), np.array([[BOS, *sentence]])))[0]
    their_ids = torch.tensor(rows)
    source = their_ids[model.source_prefix + sentence]
    target = their_ids[[*model.target_prefix, model.first_token, *sentence]]
    logits = network(input_ids=source[None], decoder_input_ids=target[None, :-1]).logits[0, -len(sentence) :]
    theirs = logits.log_softmax(1)[range(len(sentence)), their_ids[sentence]]
    if not np.allclose(ours, theirs, atol=0.01):
        raise NmtflowError("nmtflow does not run this variant: its scores differ from those of transformers")


def _shape(config: Any) -> ModelSettings:
    """For reports only: the layers are built from the model's own settings."""
    is_t5 = config.model_type == "t5"
    return ModelSettings(
        layers=config.num_layers if is_t5 else config.encoder_layers,
        decoder_layers=config.num_decoder_layers if is_t5 else config.decoder_layers,
        size=config.d_model,
        heads=math.gcd(config.num_attention_heads, config.d_model),
        feed_forward=config.d_ff if is_t5 else config.encoder_ffn_dim,
    )


def _vocabulary(tokenizer: Any, pieces: list[str]) -> Vocabulary:
    names = {*tokenizer.all_special_tokens, *getattr(tokenizer, "lang_token_to_id", ())}
    names.update(getattr(tokenizer, "supported_language_codes", ()))
    names.update(str(token) for token in tokenizer.added_tokens_decoder.values() if token.special)
    names.update(map(_unused, range(len(pieces))))
    controls = [number for number, piece in enumerate(pieces) if piece in names and number > UNK]
    library, models = _splitters(tokenizer)
    sides = [PretrainedTokenizer(library, base64.b64encode(model).decode(), pieces, controls, []) for model in models]
    profile = Profile.of_pieces([piece for piece in pieces[len(RESERVED) :] if piece not in names])
    return Vocabulary(sides[0], sides[-1], profile)


def _splitters(tokenizer: Any) -> tuple[Library, list[bytes]]:
    """One for both languages, or one for each."""
    if hasattr(tokenizer, "backend_tokenizer"):
        return "tokenizers", [tokenizer.backend_tokenizer.to_str().encode()]
    processors = (
        [tokenizer.sp_model] if hasattr(tokenizer, "sp_model") else [tokenizer.spm_source, tokenizer.spm_target]
    )
    return "sentencepiece", [processor.serialized_model_proto() for processor in processors]
