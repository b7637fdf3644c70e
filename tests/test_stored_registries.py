"""Registries that 0.2 and 0.3.0 stored, in a real MLflow store."""

from pathlib import Path

import mlflow.pyfunc
import pytest

from nmtflow import Translator
from nmtflow.decoding.settings import SearchSettings
from nmtflow.tracking.promotion import Candidate, promote, roll_back
from nmtflow.tracking.registry import VERDICT, champions, fetch_model, forget_model, registry, spare_models
from nmtflow.tracking.settings import PromotionSettings
from tests.stored_projects import unpack_project

NAME = "project-en-fr"


def get_versions():
    with registry() as (client, _):
        return {int(version.version): version for version in client.search_model_versions()}


def get_champion_numbers():
    return [int(version.version) for version in champions(list(get_versions().values()))]


@pytest.mark.parametrize(("release", "previous"), [("0.2", 1), ("0.3", 2)])
def test_champions_survive_prune_and_can_be_rolled_back_to(tmp_path, monkeypatch, release, previous):
    monkeypatch.chdir(unpack_project(release, "registry", tmp_path))
    assert get_champion_numbers() == [3, previous]
    for model, directory in list(spare_models(Path("none"), None)):
        forget_model(model, directory)
    assert sorted(get_versions()) == [previous, 3]
    assert roll_back(NAME) == f"models:/{NAME}/{previous} is the champion now."
    assert Translator.load(fetch_model(f"models:/{NAME}@champion")).score(["a b"], ["A B"])[0] < 0


def test_a_rollback_is_appended_to_each_versions_verdict(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_project("0.3", "registry", tmp_path))
    reason = get_versions()[2].tags[VERDICT]
    roll_back(NAME)
    roll_back(NAME, 4)
    assert get_champion_numbers() == [4]
    roll_back(NAME, 2)
    version = get_versions()[2]
    promoted = "made the champion by `nmtflow rollback`"
    assert version.tags[VERDICT] == f"{reason}; then {promoted}; then rolled back, to version 4; then {promoted}"
    assert reason in version.description and "rolled back" in version.description
    assert get_champion_numbers() == [2]


def test_a_challenger_is_judged_on_the_dev_set_that_the_champion_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_project("0.3", "registry", tmp_path))
    challenger = fetch_model(f"models:/{NAME}/5")  # it was rolled back, so another config.json must disguise it
    (challenger / "config.json").chmod(0o644)
    (challenger / "config.json").write_text((challenger / "config.json").read_text() + "\n")
    candidate = Candidate(challenger, None, [("a b c d e", "A B C D E")], dev_is_split_off=True)
    verdict = promote(NAME, candidate, PromotionSettings(), SearchSettings(beam=1))
    assert "6 is the new champion, after version 3: on the champion's dev set" in verdict
    assert get_champion_numbers() == [6, 3, 2]


def test_a_stored_pyfunc_file_runs_against_the_installed_package(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_project("0.3", "registry", tmp_path))
    model = mlflow.pyfunc.load_model(str(fetch_model(f"models:/{NAME}/5").parents[1]))
    assert model.predict(["a b c"], params={"beam": 2}) == ["A B C"]
