from dataclasses import dataclass
from typing import Self

from nmtflow.corpus.lines import get_text_checksum
from nmtflow.files import write_json
from nmtflow.layout import IDS, VOCAB
from nmtflow.project.outputs import output_folder
from nmtflow.project.params import Params
from nmtflow.stages.inputs import StageInputs, clean_file


@dataclass(kw_only=True)
class Inputs(StageInputs):
    languages: tuple[str, str]

    @classmethod
    def of(cls, params: Params, key: str) -> Self:
        return cls(languages=params.corpus.languages)


def run(inputs: Inputs) -> None:
    from nmtflow.alignment.learn import MOST_PAIRS, learn_lexicon
    from nmtflow.alignment.lexicon import FILE_NAME
    from nmtflow.batching.sequences import Sequences
    from nmtflow.vocab.encode import encode_pairs
    from nmtflow.vocab.tokenizers import Vocabulary

    vocabulary = Vocabulary.load(VOCAB)
    texts = [clean_file("train", code) for code in inputs.languages]
    with output_folder(IDS) as folder:
        prefixes = [folder / "source", folder / "target"]
        encode_pairs(texts, vocabulary, inputs.languages, prefixes)
        sources, targets = (Sequences.read_sample(prefix, MOST_PAIRS) for prefix in prefixes)
        sizes = len(vocabulary.source), len(vocabulary.target)
        learn_lexicon(sources, targets, sizes, vocabulary.joint).save(folder / FILE_NAME)
        write_json(folder / "texts.json", {text.as_posix(): get_text_checksum(text) for text in texts})
