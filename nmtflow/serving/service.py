"""What LibreTranslate's requests are answered with."""

import asyncio
from collections.abc import Sequence
from typing import Any

from nmtflow import Translator
from nmtflow.corpus.tags import closest, english_name, language_tag
from nmtflow.errors import NmtflowError
from nmtflow.serving.batcher import Batcher, Ranked
from nmtflow.serving.detection import likelihoods
from nmtflow.serving.limits import MAX_CHARACTERS
from nmtflow.serving.markup import prose_of
from nmtflow.serving.models import Models
from nmtflow.serving.passages import PASSAGE_CHARACTERS, Text
from nmtflow.serving.requests import DetectRequest, TranslateRequest


class Service:
    def __init__(self, models: Models) -> None:
        self.models = models
        self.batcher = Batcher()

    async def translate(self, asked: TranslateRequest) -> dict[str, Any]:
        for_each_text: dict[str, list[Any]] = {}
        source = asked.source
        if source.lower() == "auto":
            detection = await asyncio.to_thread(self._guess_source, asked)
            source = detection["language"]
            for_each_text["detectedLanguage"] = [detection] * len(asked.texts)
        translations = await self._translations(asked, source)
        for_each_text["translatedText"] = [ranked[0] for ranked in translations]
        if asked.alternatives:
            for_each_text["alternatives"] = [ranked[1:] for ranked in translations]
        if isinstance(asked.q, str):
            return {name: values[0] for name, values in for_each_text.items()}
        return for_each_text

    async def detect(self, asked: DetectRequest) -> list[dict[str, Any]]:
        chances = await asyncio.to_thread(likelihoods, asked.texts, self.models.languages)
        return [_detection(tag, chance) for tag, chance in chances.items()]

    def languages(self) -> list[dict[str, Any]]:
        return [_language(tag) | {"targets": self.models.targets(tag)} for tag in self.models.languages]

    def health(self) -> dict[str, Any]:
        models = [model.direction._asdict() | {"version": model.version} for model in self.models.by_direction.values()]
        return {"status": "ok", "models": models, "waiting": self.batcher.waiting_requests}

    def frontend_settings(self, key_required: bool) -> dict[str, Any]:
        first = next(iter(self.models.by_direction))
        return {
            "charLimit": MAX_CHARACTERS,
            "frontendTimeout": 300,
            "apiKeys": key_required,
            "keyRequired": key_required,
            "suggestions": False,
            "filesTranslation": False,
            "supportedFilesFormat": [],
            "language": {"source": _language(first.source), "target": _language(first.target)},
        }

    async def _translations(self, asked: TranslateRequest, source: str) -> list[Ranked]:
        model = self.models.find(source, asked.target)
        if model is None:
            if language_tag(source) == language_tag(asked.target):
                return [[text] for text in asked.texts]
            raise self._unsupported(source, asked.target)
        translator = model.translator
        if sum(map(len, asked.texts)) > PASSAGE_CHARACTERS:  # cutting much text would hold up other requests
            texts = await asyncio.to_thread(_texts, asked, translator)
        else:
            texts = _texts(asked, translator)
        passages = [passage for text in texts for passage in text.passages]
        translations = iter(await self.batcher.translate(translator, passages, asked.alternatives + 1))
        return [text.assemble(translations) for text in texts]

    def _guess_source(self, asked: TranslateRequest) -> dict[str, Any]:
        """The likeliest language that has a model, unless the text is clearly in the target language already."""
        sources = self.models.sources(asked.target)
        if not sources:
            raise self._unsupported(asked.source, asked.target)
        target = language_tag(asked.target)
        prose: Sequence[str] = list(map(prose_of, asked.texts)) if asked.format == "html" else asked.texts
        chances = likelihoods(prose, [*sources, target])
        source = max(sources, key=chances.__getitem__)
        if chances[target] > 0.5 and not closest(target, sources):
            source = target
        return _detection(source, chances[source])

    def _unsupported(self, source: str, target: str) -> NmtflowError:
        return NmtflowError(f"{source} to {target} is not supported; this server translates {self.models}")


def _texts(asked: TranslateRequest, translator: Translator) -> list[Text]:
    return [Text(source, asked.format == "html", translator) for source in asked.texts]


def _language(tag: str) -> dict[str, Any]:
    return {"code": tag, "name": english_name(tag)}


def _detection(tag: str, chance: float) -> dict[str, Any]:
    return {"language": tag, "confidence": round(100 * chance, 1)}
