"""Lines, encodings and formats."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tracemalloc
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmtflow.corpus import lines as lines_module
from nmtflow.corpus.formats import read_pairs
from nmtflow.corpus.lines import read_blocks, read_lines, tidy, zstd
from nmtflow.corpus.settings import Source
from nmtflow.corpus.sources import find_files
from nmtflow.errors import NmtflowError
from tests.helpers import SHARED, needs_shared, write_pairs

PAIRS = [("Hello, you.", "Salut, toi."), ('He said "no".', "Il a dit « non »."), ("a < b; c & d", "été à l'œil")]


def load(path, tolerant=False, languages=("en", "fr"), **options):
    source = Source(path=str(path), **options)
    return [
        (tidy(left.decode()), tidy(right.decode()))
        for files in find_files(source.path, languages, SHARED)
        for block in read_pairs(files, source, languages, tolerant)
        for left, right in zip(block.sources, block.targets, strict=True)
    ]


def load_sides(folder, source, target, **options):
    (folder / "x.en").write_bytes(source)
    (folder / "x.fr").write_bytes(target)
    return load(folder / "x", **options)


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def test_only_lf_ends_a_record(tmp_path):
    assert load_sides(tmp_path, b"a\rb\nc\nd\n", b"x\ny\nz\rw\n") == [("a b", "x"), ("c", "y"), ("d", "z w")]


@pytest.mark.parametrize("text", [b"a\r\nb\r\n", b"a\nb", b"\xef\xbb\xbfa\nb\n", b"a\n\xef\xbb\xbfb\n", b"a\nb\n\n\n"])
def test_saved_differently_reads_the_same(tmp_path, text):
    assert load_sides(tmp_path, text, b"x\ny\n") == [("a", "x"), ("b", "y")]


def test_unequal_files_are_refused_with_both_counts(tmp_path):
    with pytest.raises(NmtflowError, match=r"x.en has 100 lines but .*x.fr has 99"):
        load_sides(tmp_path, b"a\n" * 100, b"b\n" * 99)


def test_cr_only_files_are_refused(tmp_path):
    with pytest.raises(NmtflowError, match="CR alone"):
        load_sides(tmp_path, b"a\rb\r", b"x\ry\r")


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_other_encodings_are_refused_until_stated(tmp_path, encoding):
    source, target = ("one\nsummer\n" * 50).encode(encoding), ("un\nété\n" * 50).encode(encoding)
    with pytest.raises(NmtflowError, match=r"x\.(en|fr), line \d+: not UTF-8.*encoding:"):
        load_sides(tmp_path, source, target, tolerant=True)
    assert load_sides(tmp_path, source, target, encoding=encoding) == [("one", "un"), ("summer", "été")] * 50


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)])
def test_compressed_files_are_read_whole_or_refused(tmp_path, suffix, module):
    path, lines = tmp_path / f"text.{suffix}", [str(number**3) for number in range(5000)]
    path.write_bytes(data := module.compress("\n".join(lines).encode()))
    assert read_lines(path) == lines
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(NmtflowError, match="cut short"):
        read_lines(path)


@given(st.lists(st.text(st.sampled_from("ab é\u2028\x85\t\f中"))), st.integers(1, 9), st.sampled_from(["\n", "\r\n"]))
def test_lines_do_not_depend_on_where_blocks_end(lines, block_bytes, end):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines_module, "BLOCK_BYTES", block_bytes)
        assert read_lines(io.BytesIO("".join(line + end for line in lines).encode())) == lines


def test_an_enormous_line_takes_bounded_memory(tmp_path):
    (path := tmp_path / "text").write_bytes(b"first\n" + b"x" * (64 << 20) + b"\nlast\n")
    tracemalloc.start()
    lengths = [len(line) for lines in read_blocks(path, tolerant=True) for line in lines]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert lengths == [5, 1 << 20, 4] and peak < 16 << 20
    with pytest.raises(NmtflowError, match="more than 1 MiB"):
        read_lines(path)


def test_an_enormous_line_can_be_cut_between_words(tmp_path):
    (path := tmp_path / "text").write_bytes(b"seven " * 600_000)
    assert [word for lines in read_blocks(path, cut_at=b" ") for word in b" ".join(lines).split()] == [
        b"seven"
    ] * 600_000


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("raw.tsv", "".join(f"{a}\t{b}\n" for a, b in PAIRS), {}),
        ("sheet.tsv", table(PAIRS, delimiter="\t"), {}),
        ("all.tsv", table(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL), {}),
        ("plain.csv", table(PAIRS), {}),
        ("semicolon.CSV", "\ufeffsep=;\n" + table([("EN", "FR"), *PAIRS, (), ("", "")], delimiter=";"), {}),
        ("title.csv", table([("My corpus",), (), ("French", "id", "English"), *((b, 1, a) for a, b in PAIRS)]), {}),
        ("named.csv", table([("n", "Left", "Right"), *((1, *pair) for pair in PAIRS)]), {"columns": ("left", "right")}),
        ("numbered.tsv", "".join(f"{b}\tCC-BY\t{a}\n" for a, b in PAIRS), {"columns": (3, 1)}),
        ("header.txt", "".join(f"{a}|{b}\n" for a, b in [("l", "r"), *PAIRS]), {"separator": "|", "header": True}),
        ("flat.jsonl", "".join(json.dumps({"fr": b, "EN": a}) + "\n\n" for a, b in PAIRS), {}),
        ("nested.jsonl", "\n".join(json.dumps({"translation": {"en": a, "fr": b}}) for a, b in PAIRS), {}),
        ("roles.jsonl", "\n".join(json.dumps({"source": a, "target": b, "id": 1}) for a, b in PAIRS), {}),
        (
            "memory.tmx",
            "<tmx><header/><body>"
            + "".join(
                f'<tu><tuv xml:lang="FR-ca"><prop>x</prop><seg><bpt>&lt;b></bpt><hi>{escape(b)}</hi></seg></tuv>'
                f'<tuv xml:lang="en"><seg>{escape(a)}</seg></tuv></tu>'
                for a, b in PAIRS
            )
            + "</body></tmx>",
            {},
        ),
    ],
)
@pytest.mark.parametrize("languages", [("en", "fr"), ("eng", "French")])
def test_every_format_gives_the_same_pairs(tmp_path, name, text, options, languages):
    (tmp_path / name).write_bytes(text.encode())
    assert load(tmp_path / name, languages=languages, **options) == PAIRS


@pytest.mark.parametrize("header", [("English", "French"), ("en-US", "fr-FR")])
def test_a_header_that_names_other_languages_is_refused(tmp_path, header):
    (path := tmp_path / "x.csv").write_text(table([header, *PAIRS]), encoding="utf-8")
    with pytest.raises(NmtflowError, match="but the languages are fr and de"):
        load(path, languages=("fr", "de"))
    assert load(path, languages=("fr", "de"), header=False) == [header, *PAIRS]


@pytest.mark.parametrize("path", ["..", "data"])
def test_a_folder_that_holds_the_project_does_not_feed_it_its_own_outputs(tmp_path, path):
    for name in ("data/mine", "data/clean/dev", "data/raw/other", "reports/translations/dev"):
        write_pairs(tmp_path / "project" / name, PAIRS)
    [files] = find_files(path, ("en", "fr"), tmp_path / "project")
    assert [file.name for file in files] == ["mine.en", "mine.fr"]


def test_two_regions_of_a_language_are_told_apart(tmp_path):
    (path := tmp_path / "x.csv").write_text("pt-PT,pt-BR\ncomboio,trem\n")
    assert load(path, languages=("pt_BR", "pt_PT")) == [("trem", "comboio")]


def test_quotes_in_raw_tsv_are_text(tmp_path):
    (path := tmp_path / "x.tsv").write_text('"Go," he said.\t"Va\n"Yes"\t"Oui"\nno\tnon\n')
    assert load(path) == [('"Go," he said.', '"Va'), ('"Yes"', '"Oui"'), ("no", "non")]


def test_sgml_is_not_taken_for_xml(tmp_path):
    for name, text in (("t-src.en.sgm", "R&D <3"), ("t-ref.fr.sgm", "R&D\nici")):
        (tmp_path / name).write_text(f'<doc>\n<seg id="1"> {text} </seg>\n<SEG id=2></SEG></doc>')
    assert load(tmp_path / "t") == [("R&D <3", "R&D ici"), ("", "")]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("x.tsv", "a\tb\tc\nd\te\tf\n", "3 columns.*`columns"),
        ("x.tsv", "a,b\nc,d\n", "`separator`"),
        ("x.csv", "a,b\nc,d\nyes, no,oui\n", "line 3: 3 columns"),
        ("x.csv", 'a,b\n"c,d\ne,f\n', "line 2: a quote"),
        ("x.jsonl", '{"de": "a", "fr": "b"}\n', "line 1: no text for both"),
        ("x.jsonl", "[\n{", "line 1: not JSON"),
        ("x.tmx", '<tmx><tu><tuv xml:lang="de"><seg>a</seg></tuv></tu></tmx>', "it has de"),
        ("x.tmx", "<tmx><tu>", "not valid TMX"),
        ("x.en", "a\n", "one language"),
    ],
)
def test_ambiguous_or_broken_files_name_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(NmtflowError, match=cause):
        load(tmp_path / name, tolerant=True)


def test_folders_globs_and_pairs_of_files(tmp_path):
    for name, text in {
        "a.en": "1",
        "a.fr": "2",
        "a.de": "0",
        "b.tsv": "3\t4",
        "README.txt": "x",
        "._b.tsv": "x",
    }.items():
        (tmp_path / name).write_text(text)
    assert load(tmp_path) == load(tmp_path / "*") == [("1", "2"), ("3", "4")]
    assert load(f"{tmp_path}/a.de,{tmp_path}/a.fr") == [("0", "2")]
    with pytest.raises(NmtflowError, match=r"a\.de.*corpus\.languages"):
        load(tmp_path / "a", languages=("es", "it"))
    (tmp_path / "c.en").write_text("5")
    with pytest.raises(NmtflowError, match=r"c\.en: expected one en file and one fr"):
        load(tmp_path)


@needs_shared
@pytest.mark.parametrize(
    ("path", "count"),
    [
        ("parallel/europarl-v7.head3000", 3000),
        ("parallel/nc-5k", 5000),
        *zip(
            (f"parallel/newstest{year}" for year in range(2008, 2014)),
            (2051, 2525, 2489, 3003, 3003, 3000),
            strict=True,
        ),
        ("formats/newstest2009-excerpt", 85),
        ("formats/tico19.en-fr.tmx", 3071),
        ("formats/tico19-terms.csv", 306),
    ],
)
def test_real_files_load_with_their_published_counts(path, count):
    assert len(load(SHARED / "data" / path)) == count


def test_a_language_pair_in_a_name_is_not_a_side(tmp_path):
    for name, text in {"a.en_fr.en": "1", "a.en_fr.fr": "2", "b.en_fr.txt": "3\t4"}.items():
        (tmp_path / name).write_text(text)
    assert load(tmp_path) == [("1", "2"), ("3", "4")]
