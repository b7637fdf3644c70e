"""Translators' formats, as their tools write them."""

import gzip
import json
import logging
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import polib
import pyarrow
import pyarrow.parquet
import pytest

from nmtflow.corpus import lines as lines_module
from nmtflow.corpus.formats import read_pairs
from nmtflow.corpus.settings import Source
from nmtflow.corpus.sources import read_bilingual
from nmtflow.errors import NmtflowError
from tests.helpers import SHARED, needs_shared

EN_FR = ("en", "fr")
PAIRS = [("Hello, you.", "Salut, toi."), ('He said "no".', "Il a dit « non »."), ("a < b; c & d", "été à l'œil")]
ESCAPED = [(escape(source), escape(target)) for source, target in PAIRS]
OBJECTS = [{"id": number, "en": source, "fr": target} for number, (source, target) in enumerate(PAIRS)]


def read(folder, name, content, languages=EN_FR):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_bilingual(folder / name, languages)


def each(template, pairs=ESCAPED):
    return "".join(template.format(source, target, n=number) for number, (source, target) in enumerate(pairs, 1))


def tmx(pairs):
    unit = '<tu><tuv xml:lang="en-US"><seg>{}</seg></tuv>\n<tuv xml:lang="fr"><seg>{}</seg></tuv></tu>\n'
    return f"<tmx><body>\n{each(unit, pairs)}</body></tmx>"


def xliff(units, header=""):
    file = f'<file source-language="en" target-language="fr-FR"><header>{header}</header><body>{units}</body></file>'
    return f'<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" xmlns:sdl="sdl" xmlns:mq="MQXliff">{file}</xliff>'


def catalogue(language="fr", plurals="nplurals=2; plural=(n > 1);"):
    entries = polib.POFile()
    entries.metadata = {"Language": language, "Content-Type": "text/plain; charset=UTF-8", "Plural-Forms": plurals}
    for source, target in PAIRS:
        entries.append(polib.POEntry(msgctxt="menu", msgid=source, msgstr=target))
    return entries


def zipped(path, parts):
    with zipfile.ZipFile(path, "w") as bundle:
        for name, content in parts.items():
            bundle.writestr(name, content)
    return path


def write_xlsx(path, *sheets):
    def cell(row, column, value):
        content = f"><v>{value}</v>" if isinstance(value, int) else f't="inlineStr"><is><t>{escape(value)}</t></is>'
        return f'<c r="{chr(65 + column)}{row}" {content}</c>' if value != "" else ""

    names = [(number, number) for number in range(1, len(sheets) + 1)]
    relation = '<Relationship Id="r{}" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/{}'
    listed = each('<sheet name="S{}" sheetId="{}" r:id="r{n}"/>', names)
    related = each(relation.replace("/{}", '/worksheet" Target="worksheets/{}.xml"/>'), names)
    workbook = relation.format(0, 'officeDocument" Target="xl/workbook.xml"/>')
    parts = {
        "_rels/.rels": f"<Relationships>{workbook}</Relationships>",
        "xl/workbook.xml": f'<workbook xmlns:r="r"><sheets>{listed}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f"<Relationships>{related}</Relationships>",
    }
    for number, rows in enumerate(sheets, 1):
        cells = ["".join(cell(row, *item) for item in enumerate(values)) for row, values in enumerate(rows, 1)]
        data = "".join(f'<row r="{row}">{text}</row>' for row, text in enumerate(cells, 1))
        parts[f"xl/worksheets/{number}.xml"] = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
    return zipped(path, parts)


UNIT = (
    "<trans-unit id='{n}'><source>{}</source><target>{}</target><alt-trans><target>no</target></alt-trans></trans-unit>"
)
SEGMENTS = each('<seg id="{n}">{0}</seg>'), each('<seg id="{n}">{1}</seg>')
FILES = {
    "x.xlf": xliff(f"<group>{each(UNIT)}</group>"),
    "two.xliff": '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en-gb" trgLang="fr"><file><unit>'
    + each("<segment><source>\n  {}\n</source><target>{}</target></segment><ignorable><source>-</source></ignorable>")
    + "</unit></file></xliff>",
    "memory.xml": tmx(ESCAPED),
    "utf16.TMX": ('<?xml version="1.0" encoding="UTF-16"?>' + tmx(ESCAPED)).encode("utf-16"),
    "latin.tmx": ('\n<?xml version="1.0" encoding="windows-1252"?>' + tmx(ESCAPED)).encode("cp1252"),
    "wmt.xml": '<dataset><doc><src lang="en"><p>{0}</p></src><hyp lang="fr">{0}</hyp><ref lang="fr"><p>{1}</p></ref>'
    '<ref lang="fr">{0}</ref></doc><doc><src lang="en">{0}</src></doc></dataset>'.format(*SEGMENTS),
    "terms.tbx": "<martif><text><body>"
    + each(
        '<termEntry><langSet xml:lang="fr"><tig><term>{1}</term></tig></langSet>'
        '<langSet xml:lang="en"><tig><term>{0}</term></tig></langSet></termEntry>'
    )
    + "</body></text></martif>",
    "x.po": str(catalogue())
    + '\n#, fuzzy\nmsgid "a"\nmsgstr "b"\n\nmsgid "c"\nmsgstr ""\n\n#~ msgid "d"\n#~ msgstr "e"\n',
    "windows.po": "\ufeff" + str(catalogue("fr_CA")).replace("\n", "\r\n"),
    "unnamed.po.gz": gzip.compress(str(catalogue("")).encode()),
    "x.mo": catalogue().to_binary(),
    "array.json": json.dumps(OBJECTS),
    "wrapped.json": "\ufeff" + json.dumps({"languages": ["en", "fr"], "a": OBJECTS[:1], "b": OBJECTS[1:]}, indent=2),
    "unfinished.json": json.dumps([*OBJECTS, {"id": 9, "en": "alone"}, {"id": 9, "en": "", "fr": None}]),
    "lines.json": "\n".join(map(json.dumps, OBJECTS)),
    "flores.json": json.dumps([{"sentence_eng_Latn": a, "sentence_fra_Latn": b, "en_id": 1} for a, b in PAIRS]),
    "long.csv": "id,sourceLang,targetLang,sourceString,targetString\n0,en,de,no,nein\n"
    + each('{n},fr_XX,en,"{1}","{0}"\n', [(a.replace('"', '""'), b) for a, b in PAIRS]),
    "challenge.txt": each("eng\tfra\t{}\t{}\n", PAIRS),
    "regions.tsv": "Key\tFrench (France)\tEnglish (US)\tFrench notes\n" + each("k{n}\t{1}\t{0}\tnote\n", PAIRS),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_names_its_languages_serves_both_directions(tmp_path, name):
    assert sorted(read(tmp_path, name, FILES[name])) == sorted(PAIRS)
    assert sorted(read(tmp_path, name, FILES[name], ("French", "eng"))) == sorted(pair[::-1] for pair in PAIRS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("fra.txt", each("{}\t{}\tCC-BY 2.0 (France) Attribution: tatoeba.org #{n} (someone)\n", PAIRS)),
        ("pairs.tsv", "\ufeff" + each("1{n}\t{}\t2{n}\t{}\r\n", PAIRS)),
        ("numbered.tsv", "Nr\tLeft\tRight\n" + each("{n}\t{}\t{}\n", PAIRS)),
        ("unnumbered.tsv", each("{n}\t{}\t2{n}\t{}\n", PAIRS).replace("1", "n/a", 1)),
        ("keys.tsv", each("menu.item_{n}\t{}\t{}\n", PAIRS)),
        ("lists.json", json.dumps(PAIRS)),
    ],
)
def test_without_names_the_two_columns_of_text_are_taken(tmp_path, name, text):
    assert read(tmp_path, name, text) == PAIRS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.tsv", "id\tind\ten\n1\tLari\tRun"),
        ("x.tsv", "en\tid\nRun\tLari"),
        ("x.jsonl", '{"id": 1, "translation": {"id": "Lari", "en": "Run"}}'),
    ],
)
def test_a_row_number_is_not_indonesian(tmp_path, name, text):
    assert read(tmp_path, name, text, ("id", "en")) == [("Lari", "Run")]


def test_every_source_term_gets_the_target_term_that_is_to_be_used(tmp_path):
    term = '<termSec><term>{}</term><termNote type="administrativeStatus">{}</termNote></termSec>'
    english = each(term, [("email", ""), ("e-mail", "deprecatedTerm-admn-sts")])
    french = each(term, [("mél", "deprecatedTerm-admn-sts"), ("e-mail", ""), ("courriel", "preferredTerm-admn-sts")])
    concept = f'<langSec xml:lang="en">{english}</langSec><langSec xml:lang="fr">{french}</langSec>'
    pairs = read(tmp_path, "x.tbx", f"<tbx><conceptEntry>{concept}</conceptEntry></tbx>")
    assert pairs == [("email", "courriel"), ("e-mail", "courriel")]


def test_parquet_may_be_flat_or_nested(tmp_path):
    for rows in OBJECTS, [{"image": b"\xff", "translation": row} for row in OBJECTS]:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "x.parquet")
        assert read_bilingual(tmp_path / "x.parquet", EN_FR) == PAIRS


def test_a_workbook_gives_the_sheets_that_name_the_languages(tmp_path):
    first = [["A title"], [], ["", "No", "fr", "en"], *(["", 1, target, source] for source, target in PAIRS)]
    path = write_xlsx(
        tmp_path / "x.xlsx",
        [["Author", "Someone"]],
        first,
        [],
        [["Source (EN)", "Target text (FR)"], [1918, 1918, "", "a note"]],
    )
    assert read_bilingual(path, EN_FR) == [*PAIRS, ("1918", "1918")]
    [block] = read_pairs((path,), Source(path=""), EN_FR)
    assert block.lines == [4, 5, 6, 2]
    assert list(block.not_pairs) == ["sheet S1, whose header does not name both languages"]


def test_a_workbook_needs_no_header_and_its_columns_count_from_a(tmp_path):
    path = write_xlsx(tmp_path / "x.xlsx", [["", *pair] for pair in PAIRS])
    assert read_bilingual(path, EN_FR) == PAIRS
    [block] = read_pairs((path,), Source(path="", columns=(3, 2)), EN_FR)
    assert block.sources[0] == b"Salut, toi."


def test_opendocument_is_a_workbook_too(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = each(f"<table:table-row>{cell}{cell}</table:table-row>", [EN_FR, *ESCAPED])
    parts = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<office:document><table:table table:name="S">{rows}</table:table></office:document>',
    }
    assert read_bilingual(zipped(tmp_path / "x.ods", parts), EN_FR) == PAIRS


@pytest.mark.parametrize(
    ("rule", "forms", "expected"),
    [
        ("nplurals=2; plural=(n != 1);", ["one", "many"], [("file", "one"), ("files", "many")]),
        ("nplurals=1; plural=0;", ["any"], [("files", "any")]),
        ("nplurals=3; plural=n==0 ? 0 : n==1 ? 1 : 2;", ["none", "one", "many"], [("file", "one"), ("files", "many")]),
    ],
)
def test_plurals_are_paired_by_the_rule_of_their_language(tmp_path, rule, forms, expected):
    entries = catalogue(plurals=rule)
    entries.append(polib.POEntry(msgid="file", msgid_plural="files", msgstr_plural=dict(enumerate(forms))))
    assert read(tmp_path, "x.po", str(entries)) == PAIRS + expected


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ("Turn the<ph>&lt;br/&gt;</ph>handle.", "Turn the handle."),
        ('a<ph type="lb"/>b<ph>\\line </ph>c<ut>{\\tab}</ut>d', "a b c d"),
        ("<bpt>&lt;b&gt;</bpt>T<ept>&lt;/b&gt;</ept>u<hi>r</hi><ph>&lt;i&gt;</ph>n<!-- no -->", "Turn"),
        ("<bpt>&lt;li&gt;</bpt>a<ept>&lt;/li&gt;</ept>b", "a b"),
        ("5<ph>&amp;nbsp;</ph>km", "5\xa0km"),
        ('<ph x="7">{0}</ph> of <ph>&lt;img alt="<sub>no</sub>"&gt;</ph>', "<x1/> of <x2/>"),
        ("a&#xB;b&#11;c\x0bd non&#x1E;stop soft\x1fer", "a b c d non-stop softer"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_inline_code_becomes_what_it_means(tmp_path, monkeypatch, segment, text, encoding):
    monkeypatch.setattr(lines_module, "BLOCK_BYTES", 7)
    assert read(tmp_path, "x.tmx", tmx([(segment, segment)]).encode(encoding)) == [(text, text)]


def test_marks_follow_their_codes_across_languages(tmp_path):
    unit = UNIT.format('<x id="a"/> of <x id="b"/><x id="c"/>z', '<x id="b"/> : <x id="a"/><x ctype="lb"/>z', n=1)
    header = '<sdl:tag-defs><sdl:tag id="c"><sdl:ph>&lt;br/&gt;</sdl:ph></sdl:tag></sdl:tag-defs>'
    assert read(tmp_path, "x.sdlxliff", xliff(unit, header)) == [("<x1/> of <x2/> z", "<x2/> : <x1/> z")]


def test_unfinished_units_are_counted_and_no_pairs(tmp_path):
    units = [
        '<trans-unit translate="no"><source>a</source><target>b</target></trans-unit>',
        "<trans-unit><source>a</source></trans-unit>",
        '<trans-unit><source>a</source><target state="new">a</target></trans-unit>',
        '<trans-unit mq:status="MachineTranslated"><source>a</source><target>b</target></trans-unit>',
        '<trans-unit><source>a</source><target state="new">b<mrk mq:tctype="del">c</mrk></target></trans-unit>',
    ]
    (path := tmp_path / "x.mqxliff").write_text(xliff("\n".join(units)))
    [block] = read_pairs((path,), Source(path=""), EN_FR)
    assert (block.sources, block.targets, block.lines) == ([b"a"], [b"b"], [5])
    assert block.not_pairs == {"not to be translated": 1, "no translation": 2, "not reviewed": 1}


def write_subtitles(path, cues):
    def time(seconds):
        return f"00:{int(seconds) // 60:02}:{seconds % 60:06.3f}".replace(".", ",")

    text = "".join(f"{n}\n{time(start)} --> {time(end)}\n{words}\n\n" for n, (start, end, words) in enumerate(cues, 1))
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))


def test_subtitles_are_paired_by_time(tmp_path):
    write_subtitles(tmp_path / "film.en.srt", [(1, 3, "<i>a</i>\nb"), (4, 5, "[door]"), (6, 10, "c d"), (11, 13, "e")])
    write_subtitles(tmp_path / "film.fr.srt", [(1.2, 3.1, "A B"), (6, 8, "{\\an8}C"), (8, 10, "D"), (11, 13, "E")])
    assert read_bilingual(tmp_path / "film", EN_FR) == [("a b", "A B"), ("c d", "C D"), ("e", "E")]
    write_subtitles(tmp_path / "film.fr.srt", [(2.5, 4.5, "A"), (7.5, 11.5, "C"), (12.5, 14.5, "E")])
    with pytest.raises(NmtflowError, match=r"subtitles .* are not timed alike"):
        read_bilingual(tmp_path, EN_FR)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.po", str(catalogue("de")), "translates into de, but the languages are en and fr"),
        ("x.po", str(catalogue()).encode("cp1252"), "not in the charset"),
        ("x.mo", catalogue().to_binary()[:40], "damaged"),
        ("x.xlf", FILES["x.xlf"].replace("fr-FR", "de"), "translates en into de"),
        ("x.xlf", FILES["x.xlf"][:-9], "not valid XML"),
        ("x.xlf", "", "not valid XML"),
        ("x.xml", "<resources/>", "starts with <resources>"),
        ("x.tmx", tmx([("<hi>" * 5000 + "</hi>" * 5000, "")]), "[Dd]e(pth|ep)"),
        ("x.tmx", tmx([("<hi>" * 500 + "</hi>" * 500, "")]), "line 2: .* nested"),
        ("x.tmx", '<!DOCTYPE tmx [<!ENTITY a SYSTEM "x.tmx">]>' + tmx([("&a;", "")]), "not valid TMX"),
        ("x.json", FILES["array.json"][:-9], "not valid JSON"),
        ("x.json", json.dumps(OBJECTS, ensure_ascii=False).encode("cp1252"), "`encoding`"),
        ("x.json", "[" * 5000, "deep"),
        ("x.json", '{\n"name": "a"}', "no records"),
        ("x.tsv", each("{n}\t{}\n", PAIRS * 2), "only one of text"),
        ("x.tsv", "id\tde\tes\n" + each("{n}\t{}\t{}\n", PAIRS), "but the languages are"),
        ("x.xlsx", "a,b", "not a workbook"),
        ("x.parquet", "a,b", "not Parquet"),
        ("x.srt", "1", "subtitles"),
        ("x.docx", "", "export TMX"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_wrong_file_is_refused_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(NmtflowError, match=cause):
        read(tmp_path, name, content)


def test_a_format_with_both_languages_is_no_side(tmp_path):
    for name in ("en.json", "fr.json"):
        (tmp_path / name).write_text('{"key": "text"}')
    with pytest.raises(NmtflowError, match="cannot be one side"):
        read_bilingual(f"{tmp_path}/en.json,{tmp_path}/fr.json", EN_FR)


@pytest.mark.parametrize(("name", "start"), [("x.tmx.gz", "<tmx><tu><tuv><seg>"), ("x.json.gz", '[{"en": "')])
def test_an_enormous_record_is_refused_before_its_end(tmp_path, name, start):
    with pytest.raises(NmtflowError, match="more than 8 MiB"):
        read(tmp_path, name, gzip.compress(start.encode()) + gzip.compress(b"a " * (1 << 19)) * 300)


def test_a_large_embedded_document_is_no_record(tmp_path):
    header = f"<reference><internal-file>{'A' * (11 << 20)}</internal-file></reference>"
    assert read(tmp_path, "x.sdlxliff", xliff(each(UNIT), header)) == PAIRS


def test_a_folder_gives_all_that_can_be_read_and_names_the_rest(tmp_path, caplog):
    readable = {"a.tsv": each("{}\t{}\n", PAIRS), "b.xlf": FILES["x.xlf"], "c.json": FILES["array.json"]}
    others = {"d.docx": "", "de.po": str(catalogue("de")), "notes.txt": "Hello", "package.json": "{}", "README": ""}
    for name, text in (readable | others).items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    with caplog.at_level(logging.WARNING):
        assert read_bilingual(tmp_path, EN_FR) == PAIRS * 3
    assert {Path(record.args[0]).name for record in caplog.records} == set(others)


@needs_shared
@pytest.mark.parametrize(
    ("name", "languages", "count"),
    [
        ("trados7-utf16.tmx", EN_FR, 11),
        ("memoq-en-fr.xlf", EN_FR, 0),
        ("trados-en-fr.sdlxliff", EN_FR, 14),
        ("memoq-tracked-changes.mqxliff", ("en", "ja"), 5),
        ("v2-en-ptbr-ph.xliff", ("en", "pt"), 21),
        ("python-docs-functions.fr.po", EN_FR, 379),
        ("bhinneka-parallel.xlsx", ("id", "en"), 4000),
        ("es-sv.parquet", ("es", "sv"), 28),
        ("wmt21-sample.xml", ("en", "ha"), 1000),
        ("translation", EN_FR, 21),
    ],
)
def test_real_files_give_their_published_counts(name, languages, count):
    assert len(read_bilingual(SHARED / "data/formats" / name, languages)) == count
