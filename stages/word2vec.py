"""Vectors for each language, and `data/seeds`, which stays the same unless the translator is seeded."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nmtflow.files import write_json
from nmtflow.layout import IDS, PLOTS, REPORTS, SEEDS, VECTORS, VOCAB
from nmtflow.project.outputs import output_folder
from nmtflow.project.params import Params
from nmtflow.stages.inputs import StageInputs, user_file_outside
from nmtflow.vectors.settings import StageVectorSettings

PLOTTED_WORDS = 150


@dataclass(kw_only=True)
class Inputs(StageInputs):
    languages: tuple[str, str]
    word2vec: StageVectorSettings
    seed_embeddings: str | None
    seed_size: int | None  # if the seeds are to be learned here

    @classmethod
    def of(cls, params: Params, key: str) -> Self:
        seeding = params.train.seed_embeddings
        return cls(
            languages=params.corpus.languages,
            word2vec=params.word2vec,
            seed_embeddings=seeding,
            seed_size=params.model.size if seeding == "word2vec" else None,
        )

    def user_files(self) -> list[Path]:
        if not self.seed_embeddings or self.seed_size:
            return []
        return [user_file_outside(VECTORS, path) for path in self.seed_embeddings.split(",")]


def run(inputs: Inputs) -> None:
    from nmtflow.batching.sequences import Sequences
    from nmtflow.evaluation.plots import plot_words
    from nmtflow.vectors.table import WordVectors
    from nmtflow.vectors.train import train_vectors
    from nmtflow.vocab.tokenizers import Vocabulary

    vocabulary = Vocabulary.load(VOCAB)
    texts = [Sequences.open(IDS / side).ids for side in ("source", "target")]
    names = [vocabulary.source.pieces, vocabulary.target.pieces]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda text, own: train_vectors([text], own, inputs.word2vec), texts, names))
    reports = {}
    with output_folder(VECTORS) as folder, output_folder(PLOTS / "vectors") as plots:
        for code, (vectors, report) in zip(inputs.languages, results, strict=True):
            vectors.save(folder / f"{code}.vec")
            plot_words(plots / f"{code}.png", vectors.labels[:PLOTTED_WORDS], vectors.unit[:PLOTTED_WORDS])
            reports[code] = report
    write_json(REPORTS / "word2vec.json", reports)

    if inputs.seed_size:
        wide = replace(inputs.word2vec, size=inputs.seed_size)
        groups = [texts] if vocabulary.joint else [[text] for text in texts]  # a joint vocabulary needs one space
        seeds = [train_vectors(group, own, wide)[0] for group, own in zip(groups, names, strict=False)]
    else:
        seeds = [WordVectors.load(file) for file in inputs.user_files()]
    with output_folder(SEEDS) as folder:
        for number, vectors in enumerate(seeds):
            vectors.save(folder / f"{number}.bin")
        (folder / ".keep").touch()  # DVC warns about an empty output
