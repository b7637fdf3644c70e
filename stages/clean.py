from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nmtflow.corpus.settings import CleanSettings, CorpusSettings
from nmtflow.corpus.sources import Listing, list_files
from nmtflow.files import replacing, write_json
from nmtflow.layout import CLEAN, DROPPED, REPORTS, SEEN, root
from nmtflow.project.outputs import output_folder
from nmtflow.project.params import Params
from nmtflow.stages.earlier import earlier_files, earlier_model
from nmtflow.stages.generated import Generation
from nmtflow.stages.inputs import StageInputs


@dataclass(kw_only=True)
class Inputs(StageInputs):
    corpus: CorpusSettings
    clean: CleanSettings
    skipped: list[str]  # so that a new file is named even if it cannot be read
    start_from: str | None  # if a set is split off: it leaves out what that model has seen
    generation: Generation | None = None

    @classmethod
    def of(cls, params: Params, key: str) -> Self:
        # Only the weights' order matters here: of two copies of a pair, the heavier stays.
        order = sorted({source.weight for source in params.corpus.train})
        ranked = [replace(source, weight=order.index(source.weight) + 1.0) for source in params.corpus.train]
        skipped = [path.name for listing in _listings(params.corpus) for path in listing.skipped]
        visible = [ascii(name) for name in skipped if not name.startswith((".", "~"))]
        start_from = None if params.corpus.dev and params.corpus.test else params.train.start_from
        corpus = replace(params.corpus, train=ranked)
        generation = Generation.of(params)
        return cls(corpus=corpus, clean=params.clean, skipped=visible, start_from=start_from, generation=generation)

    def user_files(self) -> list[Path]:
        texts = [file for listing in _listings(self.corpus) for files in listing.files for file in files]
        texts += self.generation.user_files() if self.generation else []
        return texts + [file for file in earlier_files(self.start_from) if file.name == SEEN]


def _listings(corpus: CorpusSettings) -> list[Listing]:
    return [list_files(source.path, corpus.languages, root()) for source in corpus.sources() if not source.is_unpacked]


def run(inputs: Inputs) -> None:
    from nmtflow.corpus.clean import Cleaner
    from nmtflow.corpus.seen import Seen

    parent = earlier_model(inputs.start_from, inputs.corpus.languages) if inputs.start_from else None
    cleaner = Cleaner(inputs.corpus, inputs.clean, root(), Seen.load(parent) if parent else None)
    with output_folder(CLEAN) as folder, replacing(DROPPED) as dropped:
        report = cleaner.write(folder, dropped)
        if inputs.generation:
            report["generated"] = inputs.generation.add_to(folder, inputs.corpus, inputs.clean)
            report["kept_by_source"] += [added["kept"] for added in report["generated"].values()]
        write_json(REPORTS / "clean.json", report)
