"""A pretrained model, fine-tuned or not, as CTranslate2 describes it."""

import copy
from typing import Any

import torch
from ctranslate2.converters import transformers as loaders
from torch import nn

from nmtflow.models.pretrained import NEVER, PretrainedTranslator, bare_network
from nmtflow.tokens import EOS, UNK


@torch.no_grad()
def ctranslate2_spec(model: PretrainedTranslator, banned: list[int]) -> Any:
    """CTranslate2's own loaders read the layers. The tables and the vocabulary stay in the order of our ids."""
    model = copy.deepcopy(model)  # its modules and output bias are changed below
    network = bare_network(model.settings.network)
    family = network.config.model_type
    body = network if family == "t5" else network.model
    body.encoder = model.encoder
    body.decoder = model.decoder
    body.encoder.embed_tokens = body.decoder.embed_tokens = nn.Embedding.from_pretrained(model.target_table)
    network.lm_head.weight = model.projection
    if family == "marian":  # its own loader would drop the last row, where it expects padding
        network.config.normalize_before = network.config.normalize_embedding = False
    loader = {"t5": loaders.T5Loader, "marian": loaders.BartLoader, "m2m_100": loaders.M2M100Loader}[family]()
    spec = loader.get_model_spec(network)

    model.output_bias[banned] = NEVER
    spec.decoder.projection.bias = model.output_bias
    loader.set_vocabulary(spec, model.pieces)
    spec.config.unk_token = model.pieces[UNK]
    spec.config.eos_token = model.pieces[EOS]
    spec.config.bos_token = spec.config.decoder_start_token = model.settings.target_prefix[0]
    spec.config.add_source_eos = True
    spec.config.add_attribute("source_prefix", model.settings.source_prefix)
    spec.config.add_attribute("target_prefix", model.settings.target_prefix[1:])
    return spec
