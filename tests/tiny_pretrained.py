"""Small models of each family, with random weights, as `transformers` saves them."""

import io
import json
import warnings

import sentencepiece
import torch
import transformers

from tests.helpers import pairs_of, sides

FAMILIES = ("marian", "t5", "gated t5", "m2m100", "nllb")
BART_SHAPE = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "max_position_embeddings": 128,
    "scale_embedding": True,
    "init_std": 0.2,
}


def build(family, folder):
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    builder = {"marian": _marian, "t5": _t5, "gated t5": _gated_t5, "m2m100": _m2m100, "nllb": _nllb}[family]
    with warnings.catch_warnings(action="ignore"):
        tokenizer, network = builder(folder)
    tokenizer.save_pretrained(folder)
    network.save_pretrained(folder)
    return folder


def _learned(path, lines, kind="unigram"):
    """The pieces of a SentencePiece model, which is written to `path`, with their scores."""
    model = io.BytesIO()
    options = {"vocab_size": 150, "model_type": kind, "character_coverage": 1, "num_threads": 1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=model, **options)
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return {processor.id_to_piece(number): processor.get_score(number) for number in range(3, len(processor))}


def _texts():
    return sides(pairs_of("train")[:400])


def _both_sides():
    return [line for side in _texts() for line in side]


def _write_vocabulary(folder, pieces):
    vocabulary = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    return vocabulary


def _marian(folder):
    splitters = [folder / "source.spm", folder / "target.spm"]
    source, target = map(_learned, splitters, _texts())
    size = len(_write_vocabulary(folder, ["</s>", "<unk>", *source, *target, ">>fra<<", ">>spa<<", "<pad>"]))
    files = map(str, [*splitters, folder / "vocab.json"])
    tokenizer = transformers.MarianTokenizer(*files, source_lang="en", target_lang="roa")
    special = {"pad_token_id": size - 1, "decoder_start_token_id": size - 1, "eos_token_id": 0}
    config = transformers.MarianConfig(
        vocab_size=size, activation_function="swish", forced_eos_token_id=None, **special, **BART_SHAPE
    )
    network = transformers.MarianMTModel(config)
    network.final_logits_bias.normal_()
    return tokenizer, network


def _t5(folder, **shape):
    scores = _learned(folder.parent / "t5.model", [*_both_sides(), "translate English to French:"])
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *scores.items()]
    tokenizer = transformers.T5Tokenizer(vocabulary, extra_ids=2)
    tasks = {"translation_en_to_fr": {"prefix": "translate English to French: "}}
    shape |= {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
    config = transformers.T5Config(vocab_size=len(tokenizer) + 5, task_specific_params=tasks, **shape)
    return tokenizer, transformers.T5ForConditionalGeneration(config)


def _gated_t5(folder):
    tokenizer, network = _t5(folder, feed_forward_proj="gated-gelu", tie_word_embeddings=False)
    network.lm_head.weight = torch.nn.Parameter(0.2 * torch.randn_like(network.lm_head.weight))
    return tokenizer, network


def _m2m100(folder):
    splitter = folder / "sentencepiece.bpe.model"
    pieces = _learned(splitter, _both_sides(), "bpe")
    size = len(_write_vocabulary(folder, ["<s>", "<pad>", "</s>", "<unk>", *pieces]))
    tokenizer = transformers.M2M100Tokenizer(str(folder / "vocab.json"), str(splitter))
    config = transformers.M2M100Config(vocab_size=size + len(tokenizer.lang_code_to_id) + 8, **BART_SHAPE)
    return tokenizer, transformers.M2M100ForConditionalGeneration(config)


def _nllb(folder):
    pieces = list(_learned(folder.parent / "nllb.model", _both_sides(), "bpe"))
    vocabulary = {piece: number for number, piece in enumerate(["<s>", "<pad>", "</s>", "<unk>", *pieces])}
    halves = [(piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece))]
    merges = [pair for pair in halves if set(pair) <= vocabulary.keys()]
    tokenizer = transformers.NllbTokenizer(vocabulary, merges)
    config = transformers.M2M100Config(vocab_size=len(tokenizer), **BART_SHAPE)
    return tokenizer, transformers.M2M100ForConditionalGeneration(config)
