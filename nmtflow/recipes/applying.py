"""The rule, applied to prepared data."""

from nmtflow.decoding.translator import Translator
from nmtflow.models.settings import ModelSettings
from nmtflow.recipes.rule import Chosen, Parent, choose
from nmtflow.recipes.settings import RecipeSettings
from nmtflow.training.settings import TrainSettings
from nmtflow.training.translation import TranslationData


def choose_for(
    recipe: RecipeSettings,
    model: ModelSettings,
    train: TrainSettings,
    data: TranslationData,
    earlier: Translator | None,
) -> Chosen:
    parent = None
    if earlier:
        weights = sum(weight.numel() for weight in earlier.model.parameters())
        parent = Parent(earlier.config.model, weights, earlier.config.pretrained is not None)
    return choose(recipe, model, train, data.buckets.report["buckets"], len(data.vocabulary.target), parent)
