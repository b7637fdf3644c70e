"""Filling PO and XLIFF files."""

import re
import shutil
import subprocess

import polib
import pytest
from lxml import etree

from nmtflow.corpus.sources import read_bilingual
from nmtflow.documents.fill import fill_document
from nmtflow.documents.job import Filled
from nmtflow.errors import NmtflowError
from tests.helpers import SHARED, needs_shared


def shout(texts):
    """Translates into capitals, but for tags and placeholders."""
    return [re.sub(r"<[^>]*>|%\w|([a-z])", lambda match: (match[1] or "").upper() or match[0], text) for text in texts]


def fill(folder, name, content, translate=shout, languages=("en", "fr")):
    (path := folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    filled = fill_document(path, path, languages, translate)
    return path.read_bytes(), filled


def header(language="fr", charset="UTF-8", plurals="nplurals=2; plural=(n > 1);"):
    fields = f"Language: {language}", f"Content-Type: text/plain; charset={charset}", f"Plural-Forms: {plurals}"
    return '# A title.\nmsgid ""\nmsgstr ""\n' + "".join(f'"{field}\\n"\n' for field in fields)


PLURAL = '\n#, c-format\nmsgid "One file"\nmsgid_plural "%d files"\nmsgstr[0] ""\nmsgstr[1] ""\n'
UNTOUCHED = """
#: a.c:1 b.c:2
msgid   "Done"
msgstr ""
"Fi"
"ni"

#, fuzzy
msgid "Draft"
msgstr "Brouillon"

msgid "translator-credits"
msgstr ""
"""
OBSOLETE = '\n#~ msgid "Gone"\n#~ msgstr ""\n'


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_only_the_missing_lines_of_a_catalogue_change(tmp_path, start, end):
    before = '\n#. A note\n#| msgid "Old"\nmsgctxt "menu"\nmsgid ""\n"Say \\"a\\"\\n"\n"\\tnow\\n"\nmsgstr ""\n'
    after = before.replace("#|", "#, fuzzy\n#|").replace('msgstr ""\n', 'msgstr ""\n"SAY \\"A\\"\\n"\n"\\tNOW\\n"\n')
    plural = PLURAL.replace("#,", "#, fuzzy,").replace('0] ""', '0] "ONE FILE"').replace('1] ""', '1] "%d FILES"')

    def saved(*parts):
        return (start + header() + "".join(parts)).replace("\n", end).encode()

    content, filled = fill(tmp_path, "fr.po", saved(before, UNTOUCHED, PLURAL, OBSOLETE))
    assert content == saved(after, UNTOUCHED, plural, OBSOLETE)
    assert filled == Filled(translated=2, kept=3)
    assert fill(tmp_path, "fr.po", content) == (content, Filled(kept=5))


@pytest.mark.parametrize(
    ("language", "forms"),
    [
        ("fr", ["ONE FILE", "%d FILES"]),
        ("zh", ["%d FILES"]),
        ("ru", ["%d FILES"] * 3),
        ("pl", ["ONE FILE", "%d FILES", "%d FILES"]),
    ],
)
@pytest.mark.parametrize("start", [header("", "CHARSET", "nplurals=INTEGER; plural=EXPRESSION;"), ""])
def test_a_template_gets_the_plurals_and_header_of_its_language(tmp_path, language, forms, start):
    fill(tmp_path, "x.pot", start + PLURAL, languages=("en", language))
    catalogue = polib.pofile(str(tmp_path / "x.pot"))
    assert list(catalogue[0].msgstr_plural.values()) == forms
    assert catalogue.metadata["Language"] == language
    assert catalogue.metadata["Content-Type"].endswith("UTF-8")
    if shutil.which("msgfmt"):
        subprocess.run(["msgfmt", "--check", "--use-fuzzy", "-o", tmp_path / "x.mo", tmp_path / "x.pot"], check=True)


def test_a_translated_plural_form_stays(tmp_path):
    content, _ = fill(tmp_path, "fr.po", header() + PLURAL.replace('0] ""', '0] "Un fichier"').rstrip())
    assert content.endswith(b'msgstr[0] "Un fichier"\nmsgstr[1] "%d FILES"\n')


@pytest.mark.parametrize(("translation", "encoding"), [("été", "ISO-8859-1"), ("œil", "UTF-8")])
def test_a_catalogue_keeps_its_charset_while_that_suffices(tmp_path, translation, encoding):
    text = header(charset="ISO-8859-1") + '\nmsgid "a"\nmsgstr "à"\n\nmsgid "b"\nmsgstr ""\n'
    fill(tmp_path, "fr.po", text.encode("latin-1"), lambda texts: [translation])
    catalogue = polib.pofile(str(tmp_path / "fr.po"))
    assert (catalogue.encoding, [entry.msgstr for entry in catalogue]) == (encoding, ["à", translation])


def xliff(units, attributes='source-language="en-GB" target-language="fr"'):
    namespaces = 'xmlns="urn:oasis:names:tc:xliff:document:1.2" xmlns:sdl="http://sdl.com/FileTypes/SdlXliff/1.0"'
    return f'<?xml version="1.0"?>\n<xliff {namespaces}><file {attributes}><body>{units}</body></file></xliff>\n'


REVIEW = 'state="needs-review-translation" state-qualifier="mt-suggestion"'


def test_xliff_gets_its_codes_back_wherever_the_translation_puts_them(tmp_path):
    bold, link, variable = (
        '<g id="b">{}</g>',
        '<bpt id="1">&lt;a&gt;</bpt>{}<ept id="1">&lt;/a&gt;</ept>',
        '<x id="v"/>',
    )
    name = '<mrk mtype="protected">nmt</mrk>'
    source = f"\n  <source>{bold.format('a')} {link.format('b')} {variable} {name} &lt;x1/&gt;</source>"
    others = (
        '<!-- a note --><trans-unit id="2"><source>a</source><target><![CDATA[b]]></target></trans-unit>'
        '<group translate="no"><trans-unit id="3"><source>a</source></trans-unit></group>'
    )

    def reorder(texts):
        assert texts == ["<g2>a</g2> <g3>b</g3> <x4/> <x5/> <x1/>"]
        return ["<x1/><x5/><g3>B<g2><x4/>&</g2></g3>"]

    content, filled = fill(tmp_path, "x.xlf", xliff(f'<trans-unit id="1">{source}\n</trans-unit>{others}'), reorder)
    target = f"\n  <target {REVIEW}>&lt;x1/&gt;{name}{link.format('B' + bold.format(variable + '&amp;'))}</target>"
    assert content.decode() == xliff(f'<trans-unit id="1">{source}{target}\n</trans-unit>{others}')
    assert filled == Filled(translated=1, kept=2)


@pytest.mark.parametrize("translation", ["", "a", "<g1>a</g1><g1>b</g1>", "</g1>a<g1>"])
def test_a_translation_that_breaks_a_code_is_not_written(tmp_path, translation):
    text = xliff('<trans-unit id="1"><source><g id="1">a</g></source></trans-unit>')
    assert fill(tmp_path, "x.xlf", text, lambda texts: [translation]) == (text.encode(), Filled(failed=1))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_copied_source_is_translated_and_the_file_is_saved_as_it_was(tmp_path, encoding):
    def saved(target):
        units = f'\n<trans-unit id="1"><source>é a</source>{target}</trans-unit>\n'
        return xliff(units).replace("\n", "\r\n").encode(encoding)

    content, _ = fill(tmp_path, "x.xlf", saved('<target state="new">é a</target>'))
    assert content == saved(f"<target {REVIEW}>é A</target>")


@pytest.mark.parametrize("target", ["", "<target/>", '<target><g id="1"><mrk mtype="seg" mid="2"/></g></target>'])
def test_trados_segments_are_filled_one_by_one(tmp_path, target):
    marks = '<g id="1"><mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{}</mrk></g>'
    unit = f'<source><g id="1">a b</g></source><seg-source>{marks.format("a", "b")}</seg-source>{target}'
    statuses = '<sdl:seg-defs><sdl:seg id="1"/><sdl:seg id="2" locked="true"/></sdl:seg-defs>'
    content, filled = fill(tmp_path, "x.sdlxliff", xliff(f'<trans-unit id="1">{unit}{statuses}</trans-unit>'))
    assert marks.format("A", "").replace('"2"></mrk>', '"2"/>') + "</target>" in content.decode()
    assert b'<sdl:seg id="1" conf="Draft" origin="mt" origin-system="nmtflow"/>' in content
    assert filled == Filled(translated=1, kept=1)
    assert read_bilingual(tmp_path / "x.sdlxliff", ("en", "fr")) == []


def test_version_two_is_filled_and_not_trained_on_until_reviewed(tmp_path):
    codes = '<pc id="1">a</pc> <sc id="2"/>b<ec startRef="2"/>\n      <ph id="3"/>'
    content, _ = fill(
        tmp_path,
        "x.xliff",
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en"><file id="f"><unit id="1">'
        f"<segment><source>{codes}</source></segment><ignorable><source> </source></ignorable></unit></file></xliff>",
    )
    assert b'<target><pc id="1">A</pc> <sc id="2"/>B<ec startRef="2"/> <ph id="3"/></target></segment>' in content
    assert etree.fromstring(content).get("trgLang") == "fr"
    assert read_bilingual(tmp_path / "x.xliff", ("en", "fr")) == []
    (tmp_path / "x.xliff").write_bytes(content.replace(b'state="initial"', b'state="reviewed"'))
    assert read_bilingual(tmp_path / "x.xliff", ("en", "fr")) == [("a b <x1/>", "A B <x1/>")]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("de.po", header("de") + PLURAL, "into de, but the model translates en into fr"),
        ("x.po", "msgid a\nwhat", "not a gettext catalogue"),
        ("x.xlf", xliff("<trans-unit><source>a</source></trans-unit>", 'source-language="de"'), "from de"),
        ("x.xlf", xliff("<trans-unit>"), "not valid XML"),
        ("x.xlf", "<tmx/>", "not XLIFF"),
        ("x.xlf", xliff("<g>" * 1500 + "</g>" * 1500), "deep"),
    ],
)
def test_a_wrong_file_is_refused_and_left_alone(tmp_path, name, text, cause):
    with pytest.raises(NmtflowError, match=cause):
        fill(tmp_path, name, text)
    assert (tmp_path / name).read_text() == text


@needs_shared
def test_real_jobs_are_filled(tmp_path):
    formats = SHARED / "data/formats"
    content, filled = fill(tmp_path, "x.xlf", (formats / "memoq-en-fr.xlf").read_bytes())
    assert filled == Filled(translated=118, kept=1)
    for unit in etree.fromstring(content).iter("{*}trans-unit"):
        source, target = ([(code.tag, code.text) for code in unit.find(side)] for side in ("{*}source", "{*}target"))
        assert source == target
    _, filled = fill(tmp_path, "x.po", (formats / "python-docs-functions.fr.po").read_bytes())
    assert filled == Filled(translated=37, kept=379 + 42)
    assert len(polib.pofile(str(tmp_path / "x.po")).fuzzy_entries()) == 37 + 42
