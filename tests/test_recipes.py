"""The rule that chooses settings, and a project whose settings are `auto`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmtflow.errors import NmtflowError
from nmtflow.files import read_json
from nmtflow.models.settings import ModelSettings
from nmtflow.project.params import Params, load_params, render
from nmtflow.recipes.rule import Parent, choose, choose_vocab
from nmtflow.recipes.settings import CHOOSABLE, RecipeSettings, all_auto
from nmtflow.settings import assign, load_yaml, parse
from nmtflow.training.settings import TrainSettings
from nmtflow.vocab.settings import VocabSettings
from tests.helpers import pairs_of, refusal, run, set_params, training_in, write_pairs


def bucket(pairs, length=30):
    tokens = {"source_tokens": pairs * length, "target_tokens": pairs * length}
    return [{"pairs": pairs, "pairs_per_epoch": pairs, "edges": [2 * length, 2 * length], **tokens}]


def chosen_with(*assignments, pairs=20_000, parent=None):
    params = parse(Params, assign(all_auto() | {"corpus": {"train": "text"}}, assignments))
    return choose(params.recipe, params.model, params.train, bucket(pairs), 4000, parent)


def test_at_wmts_size_on_a_gpu_it_is_the_base_recipe():
    recipe = RecipeSettings(gflops=600_000, chooses=CHOOSABLE)
    assert choose_vocab(recipe, VocabSettings(), 4_500_000_000).size == 40_000
    chosen = choose(recipe, ModelSettings(), TrainSettings(), bucket(36_000_000), 40_000)
    model = chosen.model
    assert (model.layers, model.decoder_layers, model.size, model.heads, model.feed_forward) == (6, 6, 512, 8, 2048)
    assert (model.dropout, chosen.train.batch_tokens) == (0.1, 25_000) and chosen.train.max_steps >= 100_000


@given(st.integers(1, 50_000_000), st.integers(2, 200), st.floats(1, 600), st.floats(50, 1e6))
def test_any_corpus_and_budget_get_valid_settings_within_the_budget(pairs, length, minutes, gflops):
    recipe = RecipeSettings(minutes=minutes, gflops=gflops, chooses=CHOOSABLE)
    pieces = choose_vocab(recipe, VocabSettings(), 4 * pairs * length).size
    chosen = choose(recipe, ModelSettings(), TrainSettings(), bucket(pairs, length), pieces)
    assert parse(TrainSettings, vars(chosen.train)) == chosen.train
    assert parse(ModelSettings, vars(chosen.model)) == chosen.model
    assert chosen.minutes <= 1.02 * minutes and chosen.train.phrase_batches <= chosen.train.max_steps / 4


def test_a_small_corpus_is_varied_and_more_time_buys_a_larger_model():
    small, large = chosen_with(pairs=3000), chosen_with(pairs=200_000)
    assert small.train.swap_share > 0 == large.train.swap_share and small.minutes < large.minutes
    assert chosen_with("recipe.minutes=2").model.size < chosen_with("recipe.minutes=60").model.size


@pytest.mark.parametrize(
    "stated",
    ["model.size=100", "model.heads=16", "model.dropout=0.3", "train.learning_rate=0.02", "train.batch_tokens=64"],
)
def test_a_stated_setting_wins(stated):
    name, value = stated.split("=")
    section, key = name.split(".")
    assert str(getattr(getattr(chosen_with(stated), section), key)) == value


def test_a_stated_limit_can_be_raised_without_changing_anything_else():
    short, long = chosen_with("train.max_steps=30"), chosen_with("train.max_steps=9000")
    assert short.model == long.model and vars(short.train) | {"max_steps": 9000} == vars(long.train)
    assert short.train.phrase_batches == 0
    assert chosen_with("recipe.minutes=10").train.max_minutes == 12
    assert chosen_with("recipe.minutes=10", "train.max_steps=99999").train.max_minutes is None


def test_fine_tuning_takes_the_parents_shape_and_a_gentler_rate():
    scratch = chosen_with()
    own = chosen_with(parent=Parent(scratch.model, 3_000_000, is_pretrained=False))
    assert own.model == scratch.model and own.train.learning_rate < scratch.train.learning_rate / 3
    pretrained = chosen_with(pairs=2500, parent=Parent(ModelSettings(), 60_000_000, is_pretrained=True))
    assert 100 < pretrained.train.max_steps < 200 and pretrained.train.keep_best


def test_auto_is_written_back_as_it_was_and_a_budget_needs_it():
    values = assign(all_auto() | {"corpus": {"train": "text"}}, ["model.size=64"])
    written = load_yaml(render(values), "")
    assert (written["model"]["size"], written["model"]["layers"]) == (64, "auto") and "chooses" not in written["recipe"]
    with pytest.raises(NmtflowError, match="none is"):
        parse(Params, {"corpus": {"train": "text"}, "recipe": {"minutes": 5}})
    with pytest.raises(NmtflowError, match=r"train\.seed"):
        parse(Params, {"corpus": {"train": "text"}, "train": {"seed": "auto"}})


@pytest.mark.slow
def test_a_run_keeps_its_chosen_values_when_it_is_resumed_or_extended(tmp_path):
    write_pairs(tmp_path / "text", pairs_of("train")[:600])
    project, options = tmp_path / "project", [f"--train={tmp_path / 'text'}", "--minutes=0.05"]
    assert "max_minutes" in refusal("nmtflow", "init", project, "--preset=probes", "--minutes=1")
    run("nmtflow", "init", project, *options, "--set=train.max_minutes=null", "--set=train.checkpoint_every=5")
    params = load_params(project / "params.yaml")
    assert params.recipe.minutes == 0.05 and params.recipe.gflops != RecipeSettings().gflops
    with training_in(project, "train"):
        pass
    log = run("dvc", "repro", "train", cwd=project).stderr
    first = read_json(project / "reports/train.json")
    assert "Resuming" in log and "It will take under a minute" in log
    assert first["recipe"]["model"]["size"] == read_json(project / "models/translator/config.json")["model"]["size"]
    assert first["steps"] == first["recipe"]["train"]["max_steps"] and first["recipe"]["train"]["phrase_batches"]

    set_params(project, **{"train.max_steps": first["steps"] + 10})
    assert "Resuming" in run("dvc", "repro", "train", cwd=project).stderr
    first["recipe"]["train"]["max_steps"] += 10
    assert read_json(project / "reports/train.json")["recipe"] == first["recipe"]
