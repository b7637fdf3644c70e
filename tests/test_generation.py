"""Distillation and back-translation."""

import re
from compression import zstd

import pytest

from nmtflow.corpus.lines import read_lines
from nmtflow.errors import NmtflowError
from nmtflow.files import fingerprint, read_json, write_lines
from nmtflow.generation import translating
from nmtflow.generation.cache import get_cache_directory
from nmtflow.generation.corpus import Corpus
from nmtflow.generation.training import trained_model
from nmtflow.generation.translating import COUNTS, GENERATED, GIVEN, Generator
from nmtflow.project.params import Params
from nmtflow.recipes.settings import RecipeSettings
from nmtflow.settings import parse
from tests.helpers import CHECKOUT, own_project, pairs_of, refusal, repro, run, set_params, sides

SOURCES, TARGETS = sides(pairs_of("train")[3000:3400])


def generated(model, text, store):
    result = Generator(model, 1, 200, "cpu", store).translated(text)
    return read_lines(result / GIVEN), read_lines(result / GENERATED), read_json(result / COUNTS)


@pytest.mark.slow
def test_a_stopped_generator_repeats_one_block_and_gives_the_same_result(tmp_path, phrasebook_model, monkeypatch):
    monkeypatch.setattr(translating, "MOST_BLOCK_CHARACTERS", 1500)
    text = tmp_path / "text.txt"
    text.write_bytes("\r\n".join(["\ufeff" + SOURCES[0], "", "long " * 50, *SOURCES[1:]]).encode())
    unbroken = generated(phrasebook_model(), text, tmp_path / "unbroken")
    counts = unbroken[2]
    assert unbroken[0][0] == SOURCES[0] and (counts["lines"], counts["too_long"]) == (401, 1)

    blocks, translate = [], Generator._translate

    def stopping(generator, lines):
        blocks.append(lines)
        if len(blocks) == 4:
            raise KeyboardInterrupt
        return translate(generator, lines)

    monkeypatch.setattr(Generator, "_translate", stopping)
    with pytest.raises(KeyboardInterrupt):
        generated(phrasebook_model(), text, tmp_path / "stopped")
    assert generated(phrasebook_model(), text, tmp_path / "stopped") == unbroken
    assert blocks[3] == blocks[4] and sum(map(len, blocks)) == 401 + len(blocks[3])


def test_cache_directory_depends_on_the_text_and_not_on_its_compression(tmp_path):
    def locate(text, level):
        (path := tmp_path / "train.en.zst").write_bytes(zstd.compress("\n".join(text).encode(), level))
        return fingerprint(path), get_cache_directory(tmp_path, ("en", [path]))

    (first_bytes, first), (second_bytes, second) = locate(SOURCES, 1), locate(SOURCES, 19)
    assert first_bytes != second_bytes and first == second != locate(TARGETS, 1)[1]


@pytest.mark.parametrize(("suffix", "directory_name"), [("", "5e84e5c3404ea98f"), (".zst", "b723e19e864d49d5")])
def test_teacher_stored_by_0_3_is_reused(tmp_path, monkeypatch, suffix, directory_name):
    """The directory names are those that 0.3.0 gave to these files."""
    monkeypatch.setattr("nmtflow.generation.training._prepared", lambda *_: pytest.fail("began to train"))
    text = bytes.fromhex("28b52ffd2002110000610a") if suffix else b"a\n"
    for language in ("en", "fr"):
        (tmp_path / f"train.{language}{suffix}").write_bytes(text)
        (tmp_path / f"dev.{language}").write_bytes(b"b\n")
    (expected := tmp_path / directory_name / "model").mkdir(parents=True)
    recipe = RecipeSettings(minutes=2.0, gflops=100.0)
    assert trained_model("", Corpus(tmp_path, ("en", "fr")), recipe, None, "cpu", tmp_path) == expected


@pytest.mark.slow
def test_a_teacher_translates_the_corpus_and_more_but_nothing_that_is_held_out(tmp_path, phrasebook_model):
    held_out = sides([*pairs_of("dev")[:40], *pairs_of("test")[:40]])[0]
    write_lines(tmp_path / "more/a.txt", SOURCES + held_out)
    settings = {"distillation.model": phrasebook_model(), "distillation.text": tmp_path / "more"}
    project = own_project(tmp_path / "project", 100, **settings, **{"train.max_steps": 10})
    repro(project, "evaluate")
    cleaned, trained_on = read_json(project / "reports/clean.json"), read_lines(project / "data/clean/train.en")
    added = cleaned["generated"]["distillation"]
    assert added["lines"] == cleaned["kept"] + 480 and added["dropped"]["overlap"] > 60
    assert len(trained_on) == cleaned["kept"] + added["kept"] > 500 and set(held_out).isdisjoint(trained_on)
    assert read_lines(project / "data/clean/dev.en") == held_out[:40]
    seen_each_epoch = sum(row["pairs_per_epoch"] for row in read_json(project / "reports/buckets.json")["buckets"])
    assert seen_each_epoch == 2 * cleaned["kept"] + added["kept"]
    comparison = read_json(project / "reports/comparison.json")
    assert comparison["teacher"]["bleu"]["test"] > comparison["this model"]["bleu"]["test"]
    assert "Lines a second" in run("nmtflow", "report", cwd=project).stdout

    assert "generated text" not in run("nmtflow", "prune", cwd=project).stdout
    set_params(project, distillation="{}", back_translation=f"{{model: {phrasebook_model()}, text: a.fr}}")
    write_lines(project / "a.fr", TARGETS)
    run("nmtflow", "stage", "configure", cwd=project)
    assert "must translate fr to en" in refusal("nmtflow", "stage", "clean", cwd=project)
    write_lines(project / "a.fr", SOURCES)
    run("nmtflow", "stage", "configure", cwd=project)
    assert "must be in fr" in refusal("nmtflow", "stage", "clean", cwd=project)
    (project / "a.tmx").write_text("<tmx/>")
    set_params(project, **{"back_translation.text": "a.tmx"})
    assert "not plain text" in refusal("nmtflow", "stage", "configure", cwd=project)
    set_params(project, back_translation="{}")
    assert "generated text" in run("nmtflow", "prune", cwd=project).stdout


@pytest.mark.slow
@pytest.mark.usefixtures("t5_small")
def test_the_readmes_distillation_fine_tunes_t5_small_once(tmp_path):
    readme = (CHECKOUT / "README.md").read_text(encoding="utf-8")
    settings = dict(re.findall(r"--set (distillation\.\w+)=([^\s`]+)", readme))
    settings |= {"distillation.text": tmp_path / settings["distillation.text"], "train.max_steps": 10}
    write_lines(settings["distillation.text"] / "a.txt", SOURCES[:20])
    project = own_project(tmp_path / "project", 40, held_out_pairs=6, **settings)
    repro(project, "evaluate")
    assert read_json(project / "reports/clean.json")["generated"]["distillation"]["kept"] >= 15
    comparison = read_json(project / "reports/comparison.json")
    assert list(comparison) == ["teacher's parent", "teacher", "this model"]
    assert comparison["teacher"]["chrf"]["test"] > 50 > comparison["this model"]["chrf"]["test"]

    def get_write_times():
        return {path: path.stat().st_mtime_ns for path in project.glob(".nmtflow/generated/*/*/*")}

    before = get_write_times()
    assert "model.safetensors" in {path.name for path in before}
    assert "clean" in repro(project, "--force", "--single-item", "clean") and get_write_times() == before


@pytest.mark.slow
def test_back_translation_trains_its_own_model_once_and_tags_its_pairs(tmp_path):
    write_lines(tmp_path / "more.fr", TARGETS)
    # Their product sets the steps. The speed is understated, so that no machine reaches the time limit first.
    settings = {"back_translation.text": tmp_path / "more.fr", "back_translation.minutes": 4, "recipe.gflops": 9}
    project = own_project(tmp_path / "project", 1000, **settings)
    repro(project, "vocab")
    pairs = zip(*(read_lines(project / f"data/clean/train.{code}") for code in ("en", "fr")), strict=True)
    tagged = [(source, target) for source, target in pairs if source.startswith("<bt> ")]
    assert len(tagged) > 200 and set(sides(tagged)[1]) <= set(TARGETS)
    assert "<bt>" in read_json(project / "data/vocab/text.json")["tags"]
    [weights] = project.glob(".nmtflow/generated/*/model/model.safetensors")
    written = weights.stat().st_mtime_ns
    assert "clean" in repro(project, "--force", "--single-item", "clean") and weights.stat().st_mtime_ns == written


@pytest.mark.parametrize("section", [{"distillation": {"text": "a.en"}}, {"back_translation": {"model": "models/a"}}])
def test_half_a_section_is_refused(section):
    with pytest.raises(NmtflowError, match="name the"):
        parse(Params, {"corpus": {"train": "text"}} | section)
