"""The text layer around an exported model that another engine runs. It imports no PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from nmtflow.schemas import Schema, read_record, stored_as, write_record
from nmtflow.text.attempts import Attempt
from nmtflow.text.glossary import Glossary
from nmtflow.text.layout import Fences
from nmtflow.text.placing import Alignment
from nmtflow.text.rounds import Answer, translate_lines
from nmtflow.vocab.tokenizers import Vocabulary

FILE_NAME = "nmtflow.json"


@dataclass
class ExportFile(Schema):
    languages: tuple[str, str] = field(metadata=stored_as("languages"))
    max_source_tokens: int = field(metadata=stored_as("max_source_tokens"))


def describe_export(folder: Path, languages: tuple[str, str], max_source_tokens: int) -> None:
    write_record(folder / FILE_NAME, ExportFile(languages, max_source_tokens))


class ExportedTranslator:
    def __init__(self, folder: str | Path, translate_sentences: Callable[[list[str]], list[str]]) -> None:
        stored = read_record(Path(folder, FILE_NAME), ExportFile)
        source, target = stored.languages
        self.room = stored.max_source_tokens - 1
        self.vocabulary = Vocabulary.load(Path(folder))
        self.layer = self.vocabulary.text_layer((source, target), Glossary.load(Path(folder)))
        self.translate_sentences = translate_sentences

    def translate(self, lines: Sequence[str], separate: bool = False) -> list[str]:
        return [ranked[0].text for ranked in translate_lines(lines, self.layer, self, None if separate else Fences())]

    def size(self, text: str) -> int:
        return len(self.vocabulary.source.encode(text))

    def answer(self, attempts: list[Attempt]) -> list[list[Answer]]:
        sources = [attempt.source for attempt in attempts]
        pairs = zip(sources, self.translate_sentences(sources), strict=True)
        return [[Answer(text, 0.0, partial(Alignment.unknown, source, text))] for source, text in pairs]
