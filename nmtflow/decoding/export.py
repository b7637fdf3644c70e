"""A Transformer as a CTranslate2 model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from nmtflow.batching.settings import MAX_TOKENS
from nmtflow.decoding.exported import describe_export
from nmtflow.decoding.translator import Translator
from nmtflow.errors import NmtflowError, require
from nmtflow.files import replacing
from nmtflow.models.pretrained import PretrainedTranslator
from nmtflow.models.settings import ModelSettings
from nmtflow.models.transformer import DecoderLayer, EncoderLayer, Transformer
from nmtflow.ops.blocks import EPSILON, sinusoids
from nmtflow.ops.rotary import ROTARY_BASE
from nmtflow.tokens import BOS, EOS, UNK

# Without VNNI, CTranslate2's x86 libraries add two products of an activation (up to 255) and a weight in a saturating
# int16. With CTranslate2's own range of 127, that sum overflows.
MAX_INT8_WEIGHT = (2**15 - 1) // (2 * 255)


def export_ctranslate2(translator: Translator, folder: Path, quantization: str) -> None:
    require("ctranslate2", extra="ctranslate2")
    if folder.exists() and any(folder.iterdir()):
        raise NmtflowError(f"{folder} is not empty: name a new folder")
    vocabulary = translator.vocabulary
    if isinstance(translator.model, PretrainedTranslator):
        from nmtflow.pretrained.export import ctranslate2_spec

        spec = ctranslate2_spec(translator.model, list(vocabulary.target.banned))
    else:
        spec = _spec(translator)
    spec.validate()
    spec.optimize("float32")
    if quantization == "int8":
        _quantize_weights(spec)
    with replacing(folder.resolve(), folder=True) as draft:
        spec.save(str(draft))
        vocabulary.save(draft)
        translator.glossary.save(draft)
        describe_export(draft, translator.config.languages, translator.config.max_source_tokens)


def _quantize_weights(spec: Any) -> None:
    from ctranslate2.specs.model_spec import NumpyVariable, visit_spec

    def quantize(layer: Any, name: str, value: Any) -> None:
        if name.endswith("/weight") and hasattr(layer, "weight_scale") and not isinstance(value, str):  # not an alias
            weight = value.numpy()
            row_maxima = np.abs(weight).max(1)
            scales = MAX_INT8_WEIGHT / np.where(row_maxima > 1e-30, row_maxima, 1)
            layer.weight = NumpyVariable(np.rint(weight * scales[:, None]).astype(np.int8))
            layer.weight_scale = NumpyVariable(scales)

    visit_spec(spec, quantize)


def _spec(translator: Translator) -> Any:
    from ctranslate2.specs import TransformerSpec
    from ctranslate2.specs.attention_spec import MultiHeadAttentionSpec

    model, vocabulary, settings = translator.model, translator.vocabulary, translator.config.model
    if not isinstance(model, Transformer):
        raise NmtflowError(f"CTranslate2 runs Transformers, and this model's architecture is {settings.architecture}")
    # CTranslate2 adds no absolute positions if a first layer has rotary ones, so an idle layer goes before those.
    encoder, decoder = list[Any](model.encoder), list[Any](model.decoder)
    if settings.rotary:
        encoder.insert(0, _idle(EncoderLayer, settings))
        decoder.insert(0, _idle(DecoderLayer, settings))
    spec = TransformerSpec.from_config((len(encoder), len(decoder)), settings.heads, rms_norm=True)
    for layer in [*spec.encoder.layer[1:], *spec.decoder.layer[1:]] if settings.rotary else ():
        layer.self_attention = MultiHeadAttentionSpec(
            self_attention=True, rms_norm=True, rotary_dim=0, rotary_interleave=False, rotary_base=ROTARY_BASE
        )
    spec.encoder.embeddings[0].weight = _array(model.encoder_weight)
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = _array(model.target_table)
    for side, layers, gain in (
        (spec.encoder, encoder, model.encoder_gain),
        (spec.decoder, decoder, model.decoder_gain),
    ):
        side.position_encodings.encodings = _array(sinusoids(MAX_TOKENS, settings.size, model.device)[:MAX_TOKENS])
        side.layer_norm.gamma = _array(gain)
        for theirs, ours in zip(side.layer, layers, strict=True):
            own, source, wide = ours.attention, getattr(ours, "source", None), ours.feed_forward
            _fill(theirs.self_attention, own.gain, theirs.self_attention.linear, own.project, own.out)
            _fill(theirs.ffn, wide.gain, (theirs.ffn.linear_0, theirs.ffn.linear_1), wide.widen, wide.narrow)
            if source is not None:
                _fill(
                    theirs.attention, source.gain, theirs.attention.linear, source.query, source.key_value, source.out
                )

    source_pieces, pieces = vocabulary.source.pieces, vocabulary.target.pieces
    spec.register_source_vocabulary(source_pieces)
    spec.register_target_vocabulary(pieces)
    config = spec.config
    config.unk_token, config.eos_token = pieces[UNK], pieces[EOS]
    config.bos_token = config.decoder_start_token = pieces[BOS]
    config.add_source_eos, config.layer_norm_epsilon = True, EPSILON
    return spec


def _idle(kind: type[EncoderLayer | DecoderLayer], settings: ModelSettings) -> nn.Module:
    layer = kind(replace(settings, feed_forward=16))
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def _array(tensor: Tensor) -> Any:
    return tensor.detach().cpu().numpy()


def _fill(block: Any, gain: Tensor, linears: Any, *weights: Tensor) -> None:
    block.layer_norm.gamma = _array(gain)
    for linear, weight in zip(linears, weights, strict=True):
        linear.weight = _array(weight)
