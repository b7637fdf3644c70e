"""`Translator.translate` on news, with the trained base model at beam 5, against `transformers`' `generate` in fp16."""

import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers

from benchmarks.gpu.projects import Row, Workload, get_project_directory
from benchmarks.gpu.timing import DEVICE, print_profile, time_calls
from benchmarks.gpu.training import BASE_MODEL
from benchmarks.measure import find, measure
from nmtflow import Translator
from nmtflow.corpus.lines import read_lines
from nmtflow.decoding.settings import SearchSettings
from nmtflow.evaluation.scores import bleu_for
from nmtflow.files import write_lines
from nmtflow.tokens import BOS, EOS, PAD

BEAM = 5
PEER_BATCH_SIZES = (128, 256, 512, 1024)
TEST_YEARS = range(2009, 2014)


def measure_translation(workload: Workload) -> Iterator[Row]:
    if not BASE_MODEL.exists():
        raise SystemExit("the part `translate` needs the model that the part `transformer` trains")
    sources, references = (_read_test_lines(workload, language) for language in ("en", "fr"))
    translator = Translator.load(BASE_MODEL)
    outputs: list[str] = []
    first_seconds = time_calls(lambda lines: outputs.extend(translator.translate(lines)), [sources])
    seconds = statistics.median(time_calls(translator.translate, [sources]) for _ in range(3))
    lengths = [len(translator.vocabulary.target.encode(line)) + 1 for line in outputs]
    peer_batch_size, peer_speed = _measure_peer(translator, sources, lengths, workload.is_tiny)
    speed = sum(lengths) / seconds
    yield (
        f"Translating {len(sources):,} lines",
        {
            "tokens_per_second": round(speed),
            "lines_per_second": round(len(sources) / seconds),
            f"transformers_at_batch_{peer_batch_size}": round(peer_speed),
            "ratio": round(speed / peer_speed, 1),
            "first_call_seconds": round(first_seconds, 1),
            "BLEU": round(bleu_for("fr").corpus_score(outputs, [references]).score, 2),
        },
    )

    ids = translator.vocabulary.source.encode_each(sources[:4096])
    hypotheses = translator.engine.search(ids, SearchSettings())
    search_seconds = time_calls(lambda block: translator.engine.search(block, SearchSettings()), [ids])
    line_seconds = statistics.median(time_calls(translator.translate, [[line]]) for line in sources[:50])
    fp32_outputs = Translator.load(BASE_MODEL, DEVICE.type, "fp32").translate(sources[:3000])
    input_path = get_project_directory("wmt") / "news.txt"
    write_lines(input_path, sources)
    command = [sys.executable, "-m", "nmtflow", "translate", "--model", BASE_MODEL, input_path]
    yield (
        "Translating, other measures",
        {
            "search_alone_tokens_per_second": round(sum(len(best.ids) + 1 for best, *_ in hypotheses) / search_seconds),
            "one_line_ms": round(1e3 * line_seconds, 1),
            "whole_command_seconds": measure(command, input_path.parent).seconds,
            **{
                f"BLEU_of_{len(fp32_outputs)}_lines_{name}": round(
                    bleu_for("fr").corpus_score(lines[:3000], [references[:3000]]).score, 2
                )
                for name, lines in (("by_default", outputs), ("in_fp32", fp32_outputs))
            },
        },
    )
    print_profile(
        f"Search of {len(ids):,} lines", lambda block: translator.engine.search(block, SearchSettings()), [ids]
    )


def _read_test_lines(workload: Workload, language: str) -> list[str]:
    if workload.is_tiny:
        return read_lines(find(workload.data_directory, f"val.{language}.gz"))[:16]
    paths: list[Path] = [find(workload.data_directory, f"newstest{year}.{language}") for year in TEST_YEARS]
    return [line for path in paths for line in read_lines(path)]


def _measure_peer(translator: Translator, sources: list[str], lengths: list[int], is_tiny: bool) -> tuple[int, float]:
    """Returns the best batch size and its target tokens per second, with a Marian model of the same shape.

    Its weights are random, so each batch is forced to the length of our longest translation in it, which is the least
    that a trained model would need. Batches are sorted by that length, which no real user could do.
    """
    shape, vocabulary = translator.config.model, translator.vocabulary
    sizes = {"layers": shape.layers, "attention_heads": shape.heads, "ffn_dim": shape.feed_forward}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    tokens = {"pad_token_id": PAD, "decoder_start_token_id": BOS, "eos_token_id": EOS, "forced_eos_token_id": None}
    config = transformers.MarianConfig(vocab_size=len(vocabulary.target), d_model=shape.size, **sizes, **tokens)
    network = transformers.MarianMTModel(config).to(DEVICE, torch.float32 if is_tiny else torch.float16).eval()

    def generate(batch: list[tuple[int, str]]) -> None:
        rows = [torch.tensor([*ids, EOS]) for ids in vocabulary.source.encode_each([line for _, line in batch])]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD).to(DEVICE)
        limits = dict.fromkeys(("min_new_tokens", "max_new_tokens"), batch[0][0])
        output = network.generate(padded, attention_mask=padded != PAD, num_beams=BEAM, **limits)
        vocabulary.target.processor.decode(output.tolist())

    longest_first = sorted(zip(lengths, sources, strict=True), reverse=True)
    generate(longest_first[-8:])

    def measure_speed(size: int, batch_step: int) -> float:
        batches = [longest_first[start : start + size] for start in range(0, len(longest_first), size)]
        batches = batches[batch_step // 2 :: batch_step] or batches
        return sum(length for batch in batches for length, _ in batch) / time_calls(generate, batches)

    best_size = max(PEER_BATCH_SIZES, key=lambda size: measure_speed(size, 4096 // size))  # on a sample of its batches
    return best_size, measure_speed(best_size, 1)
