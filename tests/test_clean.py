import tempfile
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmtflow.batching.batches import BucketBatches
from nmtflow.batching.buckets import make_buckets
from nmtflow.batching.sequences import Sequences
from nmtflow.batching.settings import BucketSettings
from nmtflow.corpus import clean as clean_module
from nmtflow.corpus import lines as lines_module
from nmtflow.corpus.archives import unpack
from nmtflow.corpus.clean import Cleaner
from nmtflow.corpus.hashes import SeenHashes
from nmtflow.corpus.lines import existing, read_lines, tidy
from nmtflow.corpus.report import read_dropped
from nmtflow.corpus.settings import Archive, CleanSettings, CorpusSettings, Source
from nmtflow.errors import NmtflowError
from nmtflow.vocab.encode import encode_file
from tests.helpers import SHARED, needs_shared, pairs_of, tokenizer_for, write_pairs


def clean(folder, pairs=None, train=None, held_out=True, **settings):
    """The report, and the pairs of each split."""
    if pairs:
        write_pairs(folder / "train", pairs)
    if not (folder / "dev.en").exists():
        write_pairs(folder / "dev", [("held out", "mis de côté"), ("", "vide")])
    dev = [Source(path="dev")] * held_out
    corpus = CorpusSettings(train=train or [Source(path="train")], dev=dev, test=dev)
    (out := folder / "out").mkdir(exist_ok=True)
    report = Cleaner(corpus, CleanSettings(**settings), folder).write(out, folder / "dropped.zst")
    assert report["read"] == report["kept"] + sum(report["dropped"].values())
    return report, {
        split: list(zip(*(read_lines(existing(out / f"{split}.{code}")) for code in ("en", "fr")), strict=True))
        for split in ("train", "dev", "test")
    }


def test_each_drop_is_counted_with_examples_and_the_rest_stay_aligned(tmp_path):
    good = pairs_of("train")[:50]
    bad = {
        "empty": ("words", " "),
        "too_long": ("a " * 600, "b " * 600),
        "length_ratio": ("Yes.", "Oui, bien sûr, et voici encore beaucoup de mots qui ne traduisent rien."),
        "untranslated": ("Same text", "Same  text"),
        "bad_bytes": ("nul\0here", "nul ici"),
        "overlap": ("held out", "autre chose"),
        "duplicate": good[0],
    }
    report, splits = clean(tmp_path, [*good[:20], *bad.values(), *good[20:]])
    assert report["dropped"] == dict.fromkeys(bad, 1)
    assert report["examples"]["overlap"] == [["held out", "autre chose"]]
    assert splits["train"] == good
    assert splits["dev"] == [("held out", "mis de côté"), ("", "vide")]


def test_a_rare_undecodable_line_is_dropped_but_many_are_refused(tmp_path):
    source, _ = write_pairs(tmp_path / "train", pairs := pairs_of("train")[:2000])
    lines = source.read_bytes().split(b"\n")
    source.write_bytes(b"\n".join([*lines[:7], b"caf\xe9", *lines[8:]]))
    report, splits = clean(tmp_path)
    assert report["dropped"] == {"bad_bytes": 1} and splits["train"] == pairs[:7] + pairs[8:]
    source.write_bytes(b"\n".join([*lines[:7], *[b"caf\xe9"] * 3, *lines[10:]]))
    with pytest.raises(NmtflowError, match=r"train\.en, line 8"):
        clean(tmp_path)


def test_an_undecodable_line_in_dev_is_refused(tmp_path):
    source, _ = write_pairs(tmp_path / "dev", pairs_of("train")[:2000])
    source.write_bytes(b"\xe9" + source.read_bytes())
    with pytest.raises(NmtflowError, match=r"dev\.en, line 1"):
        clean(tmp_path, pairs_of("test"))


def test_a_rare_malformed_row_is_dropped_and_counted(tmp_path):
    rows = [f"{a}\t{b}" for a, b in pairs_of("train")[:300]]
    (tmp_path / "x.tsv").write_text("\n".join([*rows, "stray\ttab\tici"]), encoding="utf-8")
    assert clean(tmp_path, train=[Source(path="x.tsv")])[0]["dropped"] == {"malformed": 1}


@pytest.mark.parametrize("target", ["他们今天去了图书馆。", "วันนี้พวกเขาไปห้องสมุดและอ่านหนังสือด้วยกันตลอดทั้งบ่ายจนถึงเย็นมาก"])
def test_languages_without_spaces_are_kept(tmp_path, target):
    pairs = [(f"They went to the library today, {number}.", f"{target}{number}") for number in range(30)]
    assert clean(tmp_path, pairs)[0]["kept"] == 30


def test_the_language_filter_drops_only_the_wrong_language(tmp_path):
    german = ("The government has decided to raise taxes.", "Die Regierung hat beschlossen, die Steuern zu erhöhen.")
    report, _ = clean(tmp_path, [*pairs_of("train")[:200], german], language_filter=True)
    assert report["examples"] == {"wrong_language": [list(german)]}


def test_duplicates_and_overlap_see_through_form_case_and_end_punctuation(tmp_path):
    pair = "A long summer.", "Un long été."
    repeats = [
        (pair[0], normalize("NFD", pair[1])),
        ("HELD OUT!", "Autre"),
        ("Other", normalize("NFD", "Mis de côté\xa0?")),
    ]
    report, splits = clean(tmp_path, [pair, *repeats, ("A long summer!", "Un long été !")])
    assert report["dropped"] == {"duplicate": 1, "overlap": 2}
    assert splits["train"] == [pair, ("A long summer!", "Un long été !")]


def test_names_may_be_the_same_in_both_languages(tmp_path):
    names = ["Lissajous", "Rio de Janeiro", "UTF-8", "%s (%d)", "PDF/A 1b"]
    sentences = ["Open the file", "Nothing Was Found In The Folder That You Chose"]
    _, splits = clean(tmp_path, [(text, text) for text in names + sentences])
    assert splits["train"] == [(name, name) for name in names]


def test_of_two_copies_of_a_pair_the_heavier_stays(tmp_path):
    write_pairs(tmp_path / "subset", pairs_of("train")[10:30])
    sources = [Source(path="train"), Source(path="subset", weight=3)]
    assert clean(tmp_path, pairs_of("train")[:100], sources)[0]["kept_by_source"] == [80, 20]


def test_the_report_counts_by_file_and_lists_what_was_dropped(tmp_path):
    (folder := tmp_path / "texts").mkdir()
    (folder / "a.csv").write_text('en,fr\n"two\nlines",deux lignes\n\nalone,\n')
    (folder / "b.po").write_text('msgid "two lines"\nmsgstr "deux lignes"\n\n#, fuzzy\nmsgid "a"\nmsgstr "b"\n')
    (folder / "c.docx").touch()
    (folder / "d.json").write_text("{}")
    report, _ = clean(tmp_path, train=[Source(path="texts")])
    assert report["files"] == [
        {"file": "texts/a.csv", "read": 2, "kept": 1, "dropped": {"empty": 1}},
        {"file": "texts/b.po", "read": 1, "kept": 0, "dropped": {"duplicate": 1}, "not_pairs": {"fuzzy": 1}},
    ]
    assert list(report["skipped"]) == ["texts/c.docx", "texts/d.json"]
    assert report["notes"] == ["Misaligned pairs were not looked for: that takes 500 pairs, not 2"]
    assert [list(pair.values()) for pair in read_dropped(tmp_path / "dropped.zst")] == [
        ["texts/a.csv", 5, "empty", "alone", ""],
        ["texts/b.po", 1, "duplicate", "two lines", "deux lignes"],
    ]


def test_an_overlong_dev_line_is_refused_with_its_file_and_line(tmp_path):
    write_pairs(tmp_path / "dev", [("a", "b"), ("c", "d " * 3000)])
    with pytest.raises(NmtflowError, match=r"dev\.fr, line 2: 3,000 words"):
        clean(tmp_path, pairs_of("test"))


def test_split_off_sets_stay_put_as_the_corpus_grows(tmp_path):
    small = clean(tmp_path, pairs_of("train")[:2000], held_out=False)[1]
    large = clean(tmp_path, pairs_of("train")[:6000][::-1], held_out=False)[1]
    capped = clean(tmp_path, held_out=False, holdout_pairs=50)[1]
    for split in ("dev", "test"):
        assert 20 < len(small[split]) < 60 and set(small[split]) < set(large[split])
        assert len(capped[split]) == 50 and not set(capped[split]) & set(small["train"])
        assert not set(large[split]) & set(large["train"])
    assert not set(large["dev"]) & set(large["test"])


def test_tagged_text_is_marked_and_never_held_out(tmp_path):
    write_pairs(tmp_path / "more", pairs_of("train")[500:1000])
    sources = [Source(path="train"), Source(path="more", tag="bt")]
    report, splits = clean(tmp_path, pairs_of("train")[:500], sources, held_out=False)
    assert sum(source.startswith("<bt> ") for source, _ in splits["train"]) == report["kept_by_source"][1] == 500


def test_any_number_of_cores_gives_the_same_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(lines_module, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(clean_module, "COMPRESS_FROM_BYTES", 0)
    tokenizer, results = tokenizer_for([pair[1] for pair in pairs_of("dev")], size=400), []
    for cores in ("1", "3"):
        monkeypatch.setenv("NMTFLOW_CORES", cores)
        report, _ = clean(tmp_path, pairs_of("train")[:2000] * 2)
        encode_file(tmp_path / "out/train.fr.zst", tokenizer, tmp_path / "out/ids")
        results.append({file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()})
    assert results[0] == results[1] and report["dropped"] == {"duplicate": 2000}


@given(st.lists(st.lists(st.integers(0, 60), max_size=20)))
def test_seen_hashes_is_a_set(batches):
    seen, reference = SeenHashes(), set()
    for batch in batches:
        expected = [not (value in reference or reference.add(value)) for value in batch]
        assert seen.add(np.array(batch, np.uint64)).tolist() == expected


NOISE = st.text(st.sampled_from("ab é中▁\r\t\f\x85\u2028\ufeff\xa0"), max_size=12)
TOKENIZER = tokenizer_for(["a b ab é 1 2"], size=300)


@given(st.lists(st.tuples(NOISE, NOISE), min_size=1, max_size=20))
def test_pairs_stay_aligned_from_files_to_batches(noises):
    pairs = [(f"s{number}{a}", f"t{number}{b}") for number, (a, b) in enumerate(noises)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        clean(folder, pairs, max_ratio=None)
        for code in ("en", "fr"):
            encode_file(folder / f"out/train.{code}", TOKENIZER, folder / code)
        ids = Sequences.open(folder / "en"), Sequences.open(folder / "fr")
        batches = BucketBatches(*ids, make_buckets(*ids, BucketSettings(count=3)), 40, None, 1)
        found = [
            (TOKENIZER.decode(source.tolist()), TOKENIZER.decode(target.tolist()))
            for batch in map(batches, range(len(batches)))
            for source, target in zip(batch.source, batch.target, strict=True)
        ]
    assert sorted(found) == sorted((tidy(a), tidy(b)) for a, b in pairs)


@needs_shared
def test_the_tatoeba_zip_loads_whole(tmp_path):
    unpack(Archive(url="tatoeba.zip"), SHARED / "data/parallel/tatoeba-fra-eng.zip", tmp_path)
    report, _ = clean(tmp_path, train=[Source(path="tatoeba")], drop_misaligned=False)
    assert report["read"] == 167_130 and report["kept"] > 167_000
