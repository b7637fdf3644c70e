"""What a translation keeps, with real models: one that learned marks, ones that did not, and untrained ones."""

import json
import random
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import polib
import pytest
import regex
import torch

from nmtflow import Translator
from nmtflow.alignment.learn import learn_lexicon
from nmtflow.batching.batches import BucketBatches
from nmtflow.batching.buckets import make_buckets
from nmtflow.batching.sequences import Sequences
from nmtflow.batching.settings import BucketSettings
from nmtflow.decoding import marks
from nmtflow.decoding.settings import SearchSettings
from nmtflow.evaluation.robustness import robustness_scores
from nmtflow.files import write_lines
from nmtflow.models.settings import ModelSettings
from nmtflow.models.store import TranslatorConfig, save_model
from nmtflow.text.glossary import Glossary
from nmtflow.text.marks import ALL_MARKS
from nmtflow.tokens import EOS
from nmtflow.training import marking
from nmtflow.training.translation import TranslationData
from nmtflow.vocab.encode import encode_pairs
from nmtflow.vocab.learn import learn_vocabulary
from nmtflow.vocab.settings import VocabSettings
from tests.helpers import CHECKOUT, fit, pairs_of, refusal, run, sides

PLAIN = "The girl finds the red car."
SPANS = [
    *("https://example.com/blue-hat", "bob@example.org", "/usr/bin/env", "`rm -rf build`", "🎈", "👩🏽‍🚀", "Łódź"),
    *("%(name)s", "{0}", "{{x}}", "$1", "&amp;", "<br/>", "<x1/>", "XR-2000", "58307", "VLC", ALL_MARKS[:2], "[[own]]"),
]


def data_with_marks(folder, pairs, languages=("en", "fr"), **vocab):
    texts = [folder / code for code in languages]
    for path, lines in zip(texts, sides(pairs), strict=True):
        write_lines(path, list(lines))
    vocabulary = learn_vocabulary(texts, VocabSettings(**{"size": 900} | vocab))
    prefixes = [folder / "source", folder / "target"]
    encode_pairs(texts, vocabulary, languages, prefixes)
    ids = tuple(map(Sequences.open, prefixes))
    lexicon = learn_lexicon(*ids, (len(vocabulary.source), len(vocabulary.target)), vocabulary.joint)
    buckets = make_buckets(*ids, BucketSettings(count=3))
    return TranslationData(languages, vocabulary, ids, buckets, sides(pairs[:20]), lexicon)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return data_with_marks(tmp_path_factory.mktemp("data"), pairs_of("train")[:5000])


@pytest.fixture(scope="module")
def taught(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    shape = {"size": 64, "heads": 4, "dropout": 0.0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(marking, "SHARE", 0.4)  # the run is very short
        translator, _ = fit(folder / "run", data, shape, max_steps=500, batch_tokens=512, learning_rate=0.01)
    save_model(folder / "model", translator.config, data.vocabulary, translator.model, data.lexicon)
    return folder / "model"


@pytest.fixture(params=["taught", "untaught"])
def either(request, taught, phrasebook_model):
    return Translator.load(taught if request.param == "taught" else phrasebook_model())


def test_sentences_capitals_and_layout_translate_as_the_plain_sentence(either):
    [plain] = either.translate([PLAIN])
    lines = {
        f"{PLAIN} {PLAIN}": f"{plain} {plain}",
        PLAIN.upper(): plain.upper(),
        PLAIN.title(): plain,
        PLAIN.replace("girl", "gi\xadr\u200bl"): plain,
        f"  {PLAIN}\n\t{PLAIN}\n": f"  {plain}\n\t{plain}\n",
        f"## {PLAIN}": f"## {plain}",
        f"- <b>{PLAIN}</b> 🎈": f"- <b>{plain}</b> 🎈",
        f"```sh\n{PLAIN}\n```\n{PLAIN}": f"```sh\n{PLAIN}\n```\n{plain}",
        "28": "28",
    }
    assert plain == "La fille trouve la voiture rouge."
    assert either.translate(lines) == list(lines.values())


def test_a_taught_model_puts_spans_where_they_belong(taught):
    lines = {
        "The girl <i>finds</i> the red car.": "La fille <i>trouve</i> la voiture rouge.",
        "The girl finds the red car 🎈.": "La fille trouve la voiture rouge 🎈.",
        "The girl 🎈 finds the red car.": "La fille 🎈 trouve la voiture rouge.",
    }
    translator = Translator.load(taught)
    assert translator.translate(lines) == list(lines.values())
    assert regex.fullmatch(
        r"L[ae] %s trouve la voiture rouge\.", translator.translate(["The %s finds the red car."])[0]
    )


def test_a_term_takes_the_place_of_the_models_own_word(either):
    translator = replace(either, glossary=Glossary([("car", "bagnole")]))
    assert translator.translate([PLAIN]) == ["La fille trouve la bagnole rouge."]


def test_a_model_without_marks_has_tags_put_round_the_translated_word(phrasebook_model):
    [output] = Translator.load(phrasebook_model()).translate(["The girl finds the <i>red</i> car."])
    assert output == "La fille trouve la voiture <i>rouge</i>."


@pytest.mark.parametrize("architecture", ["transformer", "rnn", "tutorial"])
@pytest.mark.parametrize("has_marks", [True, False])
@pytest.mark.parametrize("search", [{"beam": 1}, {"n_best": 2, "beam": 2}, {"sample": True, "temperature": 3}])
def test_any_mix_of_spans_comes_back_whole_from_an_untrained_model(
    data, phrasebook_model, architecture, has_marks, search
):
    vocabulary = data.vocabulary if has_marks else Translator.load(phrasebook_model()).vocabulary
    shape = ModelSettings(architecture=architecture, layers=1, size=16, heads=2, feed_forward=16)
    config = TranslatorConfig(model=shape, languages=("en", "fr"), max_source_tokens=60, length_ratio=0.2)
    torch.manual_seed(0)
    glossary = Glossary([("VLC", "VLC"), ("ladder", "ESCABEAU")], [r"\[\[\w+\]\]"])
    translator = Translator(config, vocabulary, config.build(vocabulary).eval(), "fp32", glossary=glossary)
    choose = random.Random(str((architecture, has_marks, search)))
    lines = []
    for _ in range(12):
        words = [*PLAIN[:-1].split(), "ladder", *choose.sample(SPANS, choose.randint(0, 9))]
        words += choose.sample(["%s", "%d", "%f"], choose.randint(0, 3))
        choose.shuffle(words)
        outer, inner = sorted(choose.sample(range(len(words)), 2)), choose.randrange(len(words))
        words[inner] = f"<i>{words[inner]}</i>"
        words[outer[0]], words[outer[1]] = "<b>" + words[outer[0]], words[outer[1]] + "</b>"
        lines.append(" ".join(words) + ".")
    for line, ranked in zip(lines, translator.alternatives(lines, **search), strict=True):
        for text, _ in ranked:
            for span in [*SPANS, "<b>", "</b>", "<i>", "</i>"]:
                assert text.count(span) == line.count(span), span
            assert text.count("ESCABEAU") == 1
            assert regex.findall("%[sdf]", text) == regex.findall("%[sdf]", line)
            assert regex.findall(f"[{ALL_MARKS}]", text) == regex.findall(f"[{ALL_MARKS}]", line)
            ElementTree.fromstring("<r>{}</r>".format("".join(regex.findall("</?[bi]>", text))))


def test_search_itself_writes_each_mark_once_and_in_order(taught, monkeypatch):
    monkeypatch.setattr(marks, "MISSING_MARK_PENALTY", 1000)
    translator = Translator.load(taught)
    [sentence] = translator.layer.split("The %s finds the <b>%d</b> car with %s.", len, 1000)
    [attempt] = sentence.attempts(knows_marks=True)
    [answers] = translator._answerer(SearchSettings(n_best=20)).answer([attempt])
    for answer in answers:
        assert regex.findall(f"[{ALL_MARKS}]", answer.text) == regex.findall(f"[{ALL_MARKS}]", attempt.source)
    assert len(answers) == 20


def test_a_model_that_would_say_nothing_must_still_answer(taught, monkeypatch):
    translator = Translator.load(taught, precision="fp32")
    step = translator.model.step

    def eager_to_end(*arguments):
        log_probabilities, state = step(*arguments)
        log_probabilities[:, EOS] = 50
        return log_probabilities, state

    monkeypatch.setattr(translator.model, "step", eager_to_end)
    assert replace(translator, raw=True).translate([PLAIN]) == [""]
    assert translator.translate([PLAIN]) == ["La"]


def test_the_raw_switch_gives_the_model_alone(taught):
    translator = Translator.load(taught, precision="fp32", raw=True)
    line = "THE car 🎈"
    [[best]] = translator.engine.search([translator.vocabulary.source.encode(line)], SearchSettings())
    assert translator.translate([line]) == [" ".join(translator.vocabulary.target.decode(best.ids).split())]
    assert "🎈" not in run("nmtflow", "translate", "--raw", "--model", taught, stdin=line).stdout


def test_fenced_code_runs_over_lines_but_not_over_separate_texts(either):
    [plain] = either.translate([PLAIN])
    assert either.translate(["```", PLAIN, "```", PLAIN]) == ["```", PLAIN, "```", plain]
    assert either.translate(["```", PLAIN], separate=True) == ["```", plain]


def test_passages_translate_as_the_whole(either):
    text = f"# {PLAIN}\n\n{PLAIN} <b>{PLAIN} {PLAIN}</b>\n```\n{PLAIN}\n```\nThe girl finds\nthe red car."
    passages = either.passages(text)
    assert len(passages) > 5 and ["".join(either.translate(passages, separate=True))] == either.translate([text])


@pytest.mark.parametrize("kind", ["spaced", "unspaced"])
def test_teaching_marks_both_sides_alike_and_depends_only_on_the_step(data, tmp_path, kind):
    if kind == "unspaced":
        characters = {}
        pairs = [
            (source, "".join(characters.setdefault(word, chr(0x4E00 + len(characters))) for word in target.split()))
            for source, target in pairs_of("train")[:2000]
        ]
        data = data_with_marks(tmp_path, pairs, ("en", "zh"), size=1500, joint=False)

    def batches():
        plain = BucketBatches(*data.train, data.buckets, 2000, None, 1)
        return marking.MarkedBatches(plain, data.vocabulary, data.lexicon, 1)

    def marks_in(tokenizer, row):
        return sorted(regex.findall(f"[{ALL_MARKS}]", tokenizer.decode(row[: row.index(EOS)])))

    marked, seen = batches(), set()
    for number in range(200):
        batch = marked(number)
        for source, target in zip(batch.source.tolist(), batch.target[:, 1:].tolist(), strict=True):
            assert marks_in(data.vocabulary.source, source) == marks_in(data.vocabulary.target, target)
            seen.update(marks_in(data.vocabulary.source, source))
    assert seen == set(ALL_MARKS)
    assert np.array_equal(batches()(199).source, batch.source) and np.array_equal(batches()(199).target, batch.target)


def test_encoding_a_corpus_gives_the_ids_that_scoring_uses(tmp_path):
    pairs = [*pairs_of("train")[:300], ("Add <b>%d</b> Red Cars", "Ajouter <b>%d</b> voi\xadtures cafe\u0301")]
    data = data_with_marks(tmp_path, pairs)
    scored = data.vocabulary.encode(*sides(pairs), data.vocabulary.text_layer(data.languages))
    assert [side.ids.tolist() for side in data.train] == [side.ids.tolist() for side in scored]
    assert regex.fullmatch(
        r"Ajouter\W \W\W voitures café", data.vocabulary.target.decode(scored[1].padded(np.array([300]))[0].tolist())
    )


def test_the_command_follows_a_glossary_and_counts_failed_checks(taught, tmp_path):
    (tmp_path / "terms.csv").write_text("English,French\ncar,bagnole\nVLC,VLC\n")
    write_lines(tmp_path / "in.txt", ["The girl finds the car with VLC."])
    arguments = ["in.txt", "--model", taught, "--glossary=terms.csv", "--protect=girl"]
    done = run("nmtflow", "translate", *arguments, "--out=out.txt", cwd=tmp_path)
    first = (tmp_path / "out.txt").read_text().splitlines()[0]
    assert all(first.count(word) == 1 for word in ("girl", "bagnole", "VLC"))
    assert "line 1" not in done.stderr
    wild = run("nmtflow", "translate", "--model", taught, "--temperature=100", stdin="Hi\n").stderr
    assert "Check too_long failed for 1: line 1" in wild
    assert "replace its source" in refusal("nmtflow", "translate", *arguments, "--out=in.txt", cwd=tmp_path)


def test_a_glossary_is_stored_with_the_model(taught, tmp_path):
    Glossary([("car", "bagnole")]).save(shutil.copytree(taught, tmp_path / "model"))
    (tmp_path / "terms.tsv").write_text("en\tfr\ncar\tauto\n")
    assert "bagnole" in Translator.load(tmp_path / "model").translate([PLAIN])[0]
    assert "auto" in Translator.load(tmp_path / "model", glossary=tmp_path / "terms.tsv").translate([PLAIN])[0]


def test_a_filled_catalogue_passes_msgfmt(taught, tmp_path):
    catalogue = polib.POFile()
    catalogue.metadata = {"Content-Type": "text/plain; charset=UTF-8", "Plural-Forms": "nplurals=2; plural=n>1;"}
    for text in ("The %s finds %d cars.\n", "\t%lu%% of the '%s' girls", "We keep %.*s: the red %c"):
        catalogue.append(polib.POEntry(msgid=text, flags=["c-format"]))
    plural = {"msgid_plural": "%d cars", "msgstr_plural": {0: "", 1: ""}}
    catalogue.append(polib.POEntry(msgid="%d car", flags=["c-format"], **plural))
    catalogue.save(tmp_path / "fr.po")
    assert "--out" in refusal("nmtflow", "translate", "fr.po", "--model", taught, cwd=tmp_path)
    done = run("nmtflow", "translate", "fr.po", "--out=fr.po", "--model", taught, cwd=tmp_path)
    assert "4 translated" in done.stderr and len(polib.pofile(tmp_path / "fr.po").fuzzy_entries()) == 4
    if not shutil.which("msgfmt"):
        pytest.skip("needs gettext")
    subprocess.run(["msgfmt", "--check-format", "--use-fuzzy", "fr.po"], cwd=tmp_path, check=True)


def test_evaluate_reads_one_file_of_both_languages_and_scores_robustness(taught, tmp_path):
    write_lines(tmp_path / "test.tsv", ["fr\ten", *(f"{target}\t{source}" for source, target in pairs_of("test")[:40])])
    report = json.loads(run("nmtflow", "evaluate", tmp_path / "test.tsv", "--model", taught, "--robustness").stdout)
    scores = report["robustness"]
    assert report["bleu"] > 70 and report["checks"]["too_short"] == 0 and scores.pop("spans_kept") == 1
    assert min(scores.values()) > scores["plain"] - 8
    raw = robustness_scores(Translator.load(taught, raw=True), *sides(pairs_of("test")[:40]), SearchSettings())
    assert raw["spans_kept"] < 0.2 and raw["capitals"] < 40


def test_symbols_that_look_like_reserved_ids_are_text(tmp_path):
    symbols = ["<s>", "</s>", "<pad>", "<unk>"]
    tokenizer = data_with_marks(tmp_path, pairs_of("train")[:300], symbols=symbols).vocabulary.source
    ids = tokenizer.encode(text := "the <s>car</s> <pad> <unk>")
    assert min(ids) > 3 and tokenizer.decode(ids) == text and set(symbols) < {tokenizer.pieces[i] for i in ids}


def test_the_manuals_examples_give_an_export_the_same_treatment(taught, tmp_path, monkeypatch, capsys):
    run("nmtflow", "export", "ctranslate2", "exported", "--model", taught, cwd=tmp_path)
    monkeypatch.chdir(tmp_path)
    page = (CHECKOUT / "docs/translating.md").read_text().partition("## In CTranslate2")[2]
    exec("\n".join(regex.findall(r"(?s)```python\n(.*?)```", page)), names := {})
    assert regex.search(r"<b>.*%d.*</b>", capsys.readouterr().out)
    lines = [f"- {PLAIN.upper()} {PLAIN}", "The <i>girl</i> finds the red car 🎈."]
    exported = names["ExportedTranslator"]("exported", names["translate_sentences"])
    assert exported.translate(lines) == Translator.load(taught).translate(lines)
