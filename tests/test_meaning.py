"""Cleaning by meaning, and the look at the sources that `init` takes."""

import logging
import zipfile
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.cleaning import detection, mismatched
from nmtflow.alignment.stems import stems_of
from nmtflow.corpus import lines as lines_module
from nmtflow.corpus import sample as sample_module
from nmtflow.corpus.clean import Cleaner
from nmtflow.corpus.preview import preview
from nmtflow.corpus.report import read_dropped
from nmtflow.corpus.settings import CleanSettings, CorpusSettings, Source
from nmtflow.corpus.sources import read_bilingual
from nmtflow.errors import NmtflowError
from nmtflow.kernels.cleaning import slipped
from tests.helpers import SHARED, needs_shared, pairs_of

UNKNOWN = ("xa", "xb")  # languages that no identifier knows


def vocabulary(letters, length):
    return ["".join(word) for word in product(letters, repeat=length)][:400]


def invented(count, seed=0, words=None, space=" "):
    """Sentences of one invented language, and word for word of another."""
    random, sources, targets = np.random.default_rng(seed), vocabulary("abcde", 4), words or vocabulary("klmno", 4)
    shares = 1 / np.arange(5, 405)
    sentences = [random.choice(400, random.integers(8, 16), p=shares / shares.sum()) for _ in range(count)]
    return [(" ".join(sources[n] for n in ids), space.join(targets[n] for n in ids)) for ids in sentences]


def with_slip(pairs, first, last):
    """As if the target's line `first` were split in two, and line `last` joined with the next."""
    targets = [target for _, target in pairs]
    words = targets[first - 1].split()
    targets[last - 1 : last + 1] = [" ".join(targets[last - 1 : last + 1])]
    targets[first - 1 : first] = [" ".join(words[:4]), " ".join(words[4:])]
    return [(source, target) for (source, _), target in zip(pairs, targets, strict=True)]


def swapped(pairs):
    return [pair[::-1] for pair in pairs]


def corpus_of(folder, files, languages=UNKNOWN, **held_out):
    sources = {}
    for name, pairs in (files | held_out).items():
        (folder / f"{name}.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs), encoding="utf-8")
        sources[name] = [Source(path=f"{name}.tsv")]
    train = [source for name in files for source in sources[name]]
    return CorpusSettings(languages=languages, train=train, **{name: sources[name] for name in held_out})


def clean(folder, files, languages=UNKNOWN, **held_out):
    """The report, and the file and line of the pairs dropped for each reason."""
    cleaner = Cleaner(corpus_of(folder, files, languages, **held_out), CleanSettings(), folder)
    report, dropped = cleaner.write(folder, folder / "dropped"), {}
    for pair in read_dropped(folder / "dropped"):
        dropped.setdefault(pair["reason"], []).append((pair["file"], pair["line"]))
    return report, dropped


def stems(text):
    return stems_of([text.encode()], 1 << 20).ids[:-1].tolist()


def test_stems_ignore_case_accents_and_endings():
    assert stems("Éléphants, L’ÉTÉ ２０") == stems("elephantine , l ' e\u0301te 20")
    assert len(set(stems("rate tear 中文 🎈🎉"))) == 6
    assert stems("สวัสดีครับ")[6] == stems("ครับ")[0]


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n"))))
def test_any_line_gives_one_sentence_of_stems(lines):
    sentences = stems_of([line.encode() for line in lines], 64)
    assert len(sentences) == len(lines)
    assert sentences.ids.max(initial=0) < 64


@given(st.lists(st.integers(-4, 4), max_size=8))
def test_the_stretches_are_the_best_of_all_paths(gains):
    def score(states):
        return np.dot(gains, states) - 2.5 * np.abs(np.diff([0, *states, 0])).sum()

    best = max(map(score, product((0, 1), repeat=len(gains))))
    assert score(slipped(np.array(gains, float), 2.5).astype(int)) == best


@pytest.mark.parametrize(("share", "shuffled"), [(0, False), (0.2, False), (0.4, True)])
@pytest.mark.parametrize("script", [{}, {"words": [chr(0x4E00 + number) for number in range(400)], "space": ""}])
def test_the_threshold_finds_any_share_of_mismatches(share, shuffled, script):
    found = detection(*mismatched(invented(1500, **script), share, shuffled), UNKNOWN)
    assert found["rest_dropped"] < 1
    assert share == 0 or found["mismatched_dropped"] > 97


def test_a_slipped_stretch_is_dropped_and_named_across_blocks_and_beyond_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(sample_module, "MOST_PAIRS", 3000)
    report, dropped = clean(tmp_path, {"text": with_slip(invented(5000), 1500, 2500)})
    [(first, last)] = report["files"][0]["slipped"]
    assert first in (1500, 1501) and last in (2500, 2501)
    assert f"text.tsv, lines {first} to {last}" in report["notes"][0]
    assert {("text.tsv", line) for line in range(1501, 2501)} <= {place for own in dropped.values() for place in own}
    assert len(dropped["misaligned"]) < 1040


def test_split_off_sets_hold_only_translations(tmp_path):
    pairs = invented(3000)
    clean(tmp_path, {"text": mismatched(pairs, 0.3)[0], "other": swapped(invented(600, seed=1))})
    for split in ("dev", "test"):
        held_out = read_bilingual(tmp_path / split, UNKNOWN)
        assert len(held_out) > 20 and set(held_out) <= set(pairs)


def test_dev_and_test_are_only_warned_about(tmp_path):
    dev, test = with_slip(invented(100, seed=1), 30, 60), mismatched(invented(100, seed=2), 0.2)[0]
    report, _ = clean(tmp_path, {"text": invented(1000)}, dev=dev, test=test)
    assert read_bilingual(tmp_path / "dev", UNKNOWN) == dev
    assert report["notes"][0].startswith(("dev.tsv, lines 30 to 6", "dev.tsv, lines 31 to 6"))
    assert report["notes"][1].startswith("test.tsv is scored as it is, but")


def test_stray_files_rows_and_copies_are_found_in_any_language(tmp_path):
    rows = [*invented(1500), *swapped(invented(3, seed=1)), ("Aaaa", "Aaaa"), ("Lissajous", "Lissajous")]
    files = {"good": rows, "swapped": swapped(invented(300, 2)), "other": invented(300, 3, vocabulary("pqrst", 4))}
    report, dropped = clean(tmp_path, files, dev=invented(5, seed=4), test=invented(5, seed=5))
    assert [file["kept"] for file in report["files"]] == [1501, 0, 0]
    assert dropped["untranslated"] == [("good.tsv", 1504)]
    assert "swapped.tsv is dropped: its sides are swapped" in report["notes"][0]
    assert "other.tsv is dropped: its xb side" in report["notes"][1]


GERMAN = [
    (f"The {n} children play in the garden today.", f"Die {n} Kinder spielen heute im Garten.") for n in range(30)
]


def test_the_identifier_decides_even_against_the_larger_file(tmp_path):
    files = {"good": pairs_of("train")[:100], "swapped": swapped(pairs_of("train")[100:400]), "german": GERMAN}
    report, _ = clean(tmp_path, files, ("en", "fr"), dev=pairs_of("dev")[:5], test=swapped(pairs_of("test")[:50]))
    assert [file["kept"] for file in report["files"]] == [100, 0, 0]
    assert "german.tsv is dropped: its fr side looks like the language de" in report["notes"]
    assert "test.tsv is scored as it is, but its sides are swapped" in report["notes"][-1]


def test_a_misnamed_language_costs_no_pairs(tmp_path):
    report, _ = clean(tmp_path, {"german": GERMAN}, ("en", "fr"), dev=GERMAN[:1], test=GERMAN[:1])
    assert report["kept"] == 29
    assert "check --langs" in report["notes"][0]


def test_a_corpus_that_cannot_be_judged_is_left_alone(tmp_path):
    pairs = [(source, target) for (source, _), (_, target) in zip(invented(800), invented(800, seed=1), strict=True)]
    report, dropped = clean(tmp_path, {"text": pairs})
    assert "misaligned" not in dropped
    assert "check that the two sides are aligned" in report["notes"][0]


def test_any_number_of_cores_drops_the_same_pairs(tmp_path, monkeypatch):
    monkeypatch.setattr(lines_module, "BLOCK_BYTES", 4096)
    results = []
    for cores in ("1", "3"):
        monkeypatch.setenv("NMTFLOW_CORES", cores)
        results.append(clean(tmp_path, {"text": mismatched(invented(2500), 0.2)[0]}))
    assert results[0] == results[1]


@pytest.mark.slow
@needs_shared
def test_a_fifth_of_europarl_replaced_by_neighbours_is_found():
    pairs = read_bilingual(SHARED / "data/parallel/europarl-v7.head3000", ("en", "fr"))
    found = detection(*mismatched(pairs, 0.2))
    assert found["mismatched_dropped"] >= 93 and found["rest_dropped"] <= 3


@needs_shared
def test_short_idioms_in_a_sorted_list_stay():
    with zipfile.ZipFile(SHARED / "data/parallel/tatoeba-fra-eng.zip") as bundle:
        rows = bundle.read("fra-eng/fra.txt").decode().split("\n")[:10_000]
    assert detection(*mismatched([tuple(row.split("\t")) for row in rows], 0))["rest_dropped"] < 0.5


def test_the_preview_shows_a_pair_of_each_source_and_names_what_it_skips(tmp_path, caplog):
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as bundle:
        bundle.writestr("a.po", 'msgid "Open"\nmsgstr "Ouvrir"\n')
        bundle.writestr("b.docx", "")
    corpus = corpus_of(tmp_path, {"text": [("", "vide"), ("Yes", "Oui")]}, ("en", "fr"), dev=[("No", "Non")])
    corpus.train.append(Source(path="more.zip"))
    with caplog.at_level(logging.INFO):
        preview(corpus, CleanSettings(), tmp_path)
    shown = "\n".join(caplog.messages)
    assert "train, text.tsv:\n  en: Yes\n  fr: Oui\ntrain, more.zip:\n  en: Open\n  fr: Ouvrir" in shown
    assert "Skipped more/b.docx: " in shown and "dev, dev.tsv:\n  en: No" in shown


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("text.tsv", "summer\tété\n".encode("latin-1"), "not UTF-8"),
        ("text.tsv", "".join(f"{b}\t{a}\n" for a, b in pairs_of("dev")[:50]).encode(), "sides are swapped"),
        ("text.po", b'msgid "a"\nmsgstr ""\n', "no pair to train on"),
        ("text.zip", b"text", "not an archive"),
    ],
    ids=["encoding", "swapped", "untranslated", "archive"],
)
def test_the_preview_refuses_what_cleaning_would(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NmtflowError, match=cause):
        preview(CorpusSettings(train=[Source(path=name)]), CleanSettings(), tmp_path)
