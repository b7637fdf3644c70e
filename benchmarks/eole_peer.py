"""Drives Eole, installed in an environment of its own, on a folder of train/dev/test text."""

import json
import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sacrebleu
import sentencepiece

from benchmarks.measure import Measured, measure, peer_program

PROGRESS = re.compile(
    r"Step +(?P<step>\d+)/.*?bsz: *\d+/ *(?P<batch>\d+)/.*?/ *(?P<speed>\d+) tok/s; +(?P<seconds>\d+) sec"
)
PERPLEXITY = re.compile(r"Validation perplexity: ([\d.]+)")


@dataclass
class Eole:
    text: Path
    work: Path
    architecture: str
    pieces: int = 8000
    size: int = 256
    precision: str = "bf16"

    def __post_init__(self) -> None:
        self.work.mkdir(parents=True, exist_ok=True)
        if not (self.work / "pieces.model").exists():
            sentencepiece.SentencePieceTrainer.train(
                input=[self.text / "train.en", self.text / "train.fr"],
                model_prefix=self.work / "pieces",
                model_type="bpe",
                vocab_size=self.pieces,
                character_coverage=1.0,
                minloglevel=2,
            )
        self.tokenizer = sentencepiece.SentencePieceProcessor(str(self.work / "pieces.model"))
        for file in self.text.glob("*.??"):
            split = self.tokenizer.encode(_lines(file), out_type=str)
            (self.work / file.name).write_text("".join(" ".join(row) + "\n" for row in split))
        entries = self.tokenizer.id_to_piece(list(range(3, self.pieces)))
        (self.work / "entries").write_text("".join(f"{entry}\t1\n" for entry in entries))

    def train(self, steps: int, save_every: int = 0, report_every: int = 10, validate: bool = False) -> dict[str, Any]:
        """Weights are kept in `precision` without autocast, which is Eole's fastest way on a CPU."""
        model, recipe = self._model_and_recipe()
        config = {
            "seed": 1,
            "share_vocab": True,
            "src_vocab": "entries",
            "src_vocab_size": self.pieces,
            "tgt_vocab_size": self.pieces,
            "report_every": report_every,
            "data": {
                "corpus": {"path_src": "train.en", "path_tgt": "train.fr"},
                "valid": {"path_src": "dev.en", "path_tgt": "dev.fr"},
            },
            "model": model | {"hidden_size": self.size, "share_embeddings": True, "share_decoder_embeddings": True},
            "training": recipe
            | {
                "model_path": self.architecture,
                "train_steps": steps,
                "valid_steps": steps if validate else 10**9,
                "save_checkpoint_steps": save_every or steps,
                "batch_size": 2048,
                "batch_type": "tokens",
                "valid_batch_size": 2048,
                "normalization": "tokens",
                "bucket_size": len(_lines(self.text / "train.en")),
                "num_workers": 0,
                "optim": "adam",
                "max_grad_norm": 1.0,
                "label_smoothing": 0 if validate else 0.1,  # its dev perplexity would include the smoothing
                "compute_dtype": self.precision,
                "use_amp": False,
                "self_attn_backend": "pytorch",
                "log_attention_entropy": False,
            },
        }
        (self.work / "config.yaml").write_text(json.dumps(config))
        run = measure([peer_program("eole"), "train", "-config", "config.yaml"], self.work)
        reports = list(PROGRESS.finditer(run.log))
        return {
            "tokens_per_second": statistics.median(int(line["speed"]) for line in reports[-3:]),
            "seconds_at": {int(line["step"]): int(line["seconds"]) for line in reports},
            "target_tokens": sum(int(line["batch"]) for line in reports) * report_every,
            "dev_perplexity": float(PERPLEXITY.findall(run.log)[-1]) if validate else None,
            "peak_mb": run.peak_mb,
        }

    def translate(self, step: int, split: str = "test", precision: str = "fp32", batch: int = 64) -> Measured:
        options = {
            "model_path": f"{self.architecture}/step_{step}",
            "src": f"{split}.en",
            "output": "output",
            "beam_size": 5,
            "max_length": 80,
            "batch_size": batch,
            "batch_type": "sents",
            "compute_dtype": precision,
            "self_attn_backend": "pytorch",
        }
        flags = [part for name, value in options.items() for part in (f"-{name}", str(value))]
        return measure([peer_program("eole"), "predict", *flags], self.work)

    def bleu(self) -> float:
        """Of the last translation of the test set."""
        output = [self.tokenizer.decode_pieces(line.split()) for line in _lines(self.work / "output")]
        return sacrebleu.corpus_bleu(output, [_lines(self.text / "test.fr")]).score

    def curve(self, steps: int, every: int) -> list[dict[str, float]]:
        """Test BLEU against training time."""
        seconds_at = self.train(steps, every)["seconds_at"]
        points = []
        for step in range(every, steps + 1, every):
            self.translate(step)
            points.append({"step": step, "seconds": seconds_at[step], "bleu": round(self.bleu(), 2)})
        return points

    def _model_and_recipe(self) -> tuple[dict[str, Any], dict[str, Any]]:
        embeddings: dict[str, Any] = {"word_vec_size": self.size}
        if self.architecture == "rnn":
            return {
                "architecture": "rnn",
                "layers": 2,
                "rnn_type": "GRU",
                "embeddings": embeddings,
                "encoder": {"encoder_type": "brnn", "rnn_type": "GRU"},
                "decoder": {"decoder_type": "rnn", "rnn_type": "GRU", "global_attention": "mlp"},
            }, {"learning_rate": 0.003, "decay_method": "none", "dropout": [0.2]}
        return {
            "architecture": "transformer",
            "layers": 3,
            "heads": self.size // 64,
            "transformer_ff": 4 * self.size,
            "embeddings": embeddings | {"position_encoding_type": "SinusoidalInterleaved"},
        }, {
            "learning_rate": 0.5,
            "decay_method": "noam",
            "warmup_steps": 400,
            "adam_beta2": 0.98,
            "param_init_method": "xavier_uniform",
            "dropout": [0.1],
            "attention_dropout": [0.0],  # nmtflow has none, so Eole does not pay for it either
        }


def _lines(file: Path) -> list[str]:
    return file.read_text().removesuffix("\n").split("\n")
