"""An existing PO or XLIFF output is merged, or refused; it is never replaced."""

import shutil
import subprocess

import polib
import pytest
from lxml import etree

from nmtflow.documents.fill import fill_document
from nmtflow.documents.job import Filled
from nmtflow.errors import NmtflowError
from tests.helpers import SHARED, needs_shared
from tests.test_documents import REVIEW, fill, header, shout, xliff

TEMPLATE = (
    header("", "CHARSET", "nplurals=INTEGER; plural=EXPRESSION;")
    + r""""POT-Creation-Date: 2027-01-02\n"

#. A new note
#: new.c:1
#, c-format
msgid "Open %s"
msgstr ""

msgid "New"
msgstr ""

msgctxt "verb"
msgid "Close"
msgstr ""

msgid ""
"Two "
"lines"
msgstr ""

msgid "Back again"
msgstr ""

msgid "Draft"
msgstr ""

msgid "One file"
msgid_plural "Many files"
msgstr[0] ""
msgstr[1] ""

msgid "One dog"
msgid_plural "Some dogs"
msgstr[0] ""
msgstr[1] ""
"""
)
EXISTING = (
    header()
    + r""""POT-Creation-Date: 2020-01-01\n"
"Last-Translator: Zoé\n"

msgid "Close"
msgstr "Proche"

# The translator's comment
#. An old note
#: old.c:9
msgid "Open %s"
msgstr "\033[1mOuvrir %s, déjà"

msgctxt "verb"
msgid "Close"
msgstr "Fermer"

msgid "Two lines"
msgstr ""
"Deux "
"lignes"

#, fuzzy
#| msgid "Sketch"
msgid "Draft"
msgstr "Esquisse"

msgid "One file"
msgid_plural "Many files"
msgstr[0] "Un fichier"
msgstr[1] "Des fichiers"

msgid "One dog"
msgid_plural "Many dogs"
msgstr[0] "Un chien"
msgstr[1] "Des chiens"

msgid "Removed and untranslated"
msgstr ""

#~ msgid "Back again"
#~ msgstr "De retour"
"""
)
needs_gettext = pytest.mark.skipif(not shutil.which("msgmerge"), reason="needs gettext")


def merge(directory, suffix, source, existing, translate=shout, languages=("en", "fr")):
    (directory / f"source{suffix}").write_text(source)
    (output := directory / f"output{suffix}").write_bytes(
        existing if isinstance(existing, bytes) else existing.encode()
    )
    return output, fill_document(directory / f"source{suffix}", output, languages, translate)


def translate_nothing(texts):
    return [""] * len(texts)


def normalize_catalogue(path):
    text = subprocess.run(["msgcat", "--no-wrap", path], capture_output=True, check=True).stdout.decode()
    header_lines, _, entries = text.partition("\n\n")
    return sorted(header_lines.splitlines()), entries  # msgmerge reorders the header's fields


def check_against_msgmerge(directory, template, existing):
    (directory / "existing.po").write_text(existing)
    output, _ = merge(directory, ".po", template, existing, translate_nothing)
    command = ["msgmerge", "-q", "--no-fuzzy-matching", "--previous", "existing.po", "source.po", "-o", "expected.po"]
    subprocess.run(command, cwd=directory, check=True)
    assert normalize_catalogue(output) == normalize_catalogue(directory / "expected.po")


@needs_gettext
def test_a_catalogue_is_merged_as_msgmerge_does(tmp_path):
    check_against_msgmerge(tmp_path, TEMPLATE.replace("Some dogs", "Many dogs"), EXISTING)


@needs_gettext
@needs_shared
def test_a_real_catalogue_is_merged_as_msgmerge_does(tmp_path):
    path = SHARED / "data/formats/python-docs-functions.fr.po"
    template = polib.POFile()
    template.metadata = {"Content-Type": "text/plain; charset=UTF-8"}
    for index, entry in enumerate(polib.pofile(str(path))[::-2]):
        template.append(polib.POEntry(msgid=entry.msgid, occurrences=[("a.rst", index + 1)]))
    check_against_msgmerge(tmp_path, str(template), path.read_text())


@pytest.mark.parametrize(("charset", "start", "newline"), [("UTF-8", "\ufeff", "\r\n"), ("ISO-8859-1", "", "\n")])
def test_only_new_messages_are_translated_and_the_output_keeps_its_encoding(tmp_path, charset, start, newline):
    existing = (start + EXISTING.replace("UTF-8", charset)).replace("\n", newline).encode(charset)
    output, filled = merge(tmp_path, ".po", TEMPLATE, existing)
    content = output.read_bytes()
    assert filled == Filled(translated=1, kept=7)
    assert content.startswith(f"{start}# A title.{newline}".encode()) and content.count(b"\n") == content.count(
        newline.encode()
    )
    assert r'"\033[1mOuvrir %s, déjà"'.encode(charset) in content
    catalogue = polib.pofile(str(output))
    assert [entry.msgid for entry in catalogue.fuzzy_entries()] == ["New", "Draft", "One dog"]
    assert [entry.msgstr for entry in catalogue.obsolete_entries()] == ["Proche"]
    assert merge(tmp_path, ".po", TEMPLATE, content)[0].read_bytes() == content
    assert not list(tmp_path.glob("*~"))


def test_a_confirmed_translation_of_the_source_replaces_only_a_fuzzy_one_which_is_backed_up(tmp_path):
    source = header() + '\nmsgid "Draft"\nmsgstr "Brouillon"\n\nmsgid "Close"\nmsgstr "Près"\n'
    output, filled = merge(tmp_path, ".po", source, EXISTING)
    assert [entry.msgstr for entry in polib.pofile(str(output)).translated_entries()] == ["Brouillon", "Proche"]
    assert filled.superseded == 1 and (tmp_path / "output.po.~1~").read_text() == EXISTING


def test_a_message_that_gains_or_loses_its_plural_keeps_its_translation_for_review(tmp_path):
    source = 'msgid "Close"\nmsgid_plural "Closes"\nmsgstr[0] ""\nmsgstr[1] ""\n\nmsgid "One file"\nmsgstr ""\n'
    output, filled = merge(tmp_path, ".po", source, EXISTING)
    gained, lost = polib.pofile(str(output)).fuzzy_entries()[:2]
    assert (gained.msgstr_plural, lost.msgstr) == ({0: "Proche", 1: "CLOSES"}, "Un fichier")
    assert filled.superseded == 1


def make_unit(identifier, source, target=None, attributes='state="translated"'):
    target = f"<target {attributes}>{target}</target>" if target else ""
    return f'<trans-unit id="{identifier}"><source>{source}</source>{target}</trans-unit>'


def test_xliff_units_are_merged_by_id_and_source(tmp_path):
    source = [make_unit(*unit) for unit in [(1, "same\n  text"), (2, "new"), (3, "moved"), (4, "changed")]]
    existing = [(1, "same text", "même"), (2, "moved", "déplacé"), (4, "old", "vieux"), (5, "removed", "ôté")]
    source, existing = (
        xliff("".join(source), 'source-language="en"'),
        xliff("".join(make_unit(*unit) for unit in existing)),
    )
    output, filled = merge(tmp_path, ".xlf", source, existing)
    previous = '<source>old</source><target state="translated">vieux</target>'
    previous = f'<alt-trans alttranstype="previous-version">{previous}</alt-trans>'
    expected = [
        make_unit(1, "same text", "même"),
        make_unit(2, "new", "NEW", REVIEW),
        make_unit(3, "moved", "déplacé"),
        make_unit(4, "changed", "CHANGED", REVIEW).replace("</trans-unit>", f"{previous}</trans-unit>"),
        make_unit(5, "removed", "ôté"),
    ]
    content = output.read_text()
    assert content == xliff("".join(expected), 'source-language="en" target-language="fr"')
    assert filled == Filled(translated=2, kept=3)
    assert merge(tmp_path, ".xlf", source, content)[0].read_text() == content


def make_xliff_2(*files):
    body = "".join(f'<file id="{name}">{units}</file>' for name, units in files)
    return (
        f'<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="fr">{body}</xliff>'
    )


def make_unit_2(identifier, *segments):
    parts = [
        f"<segment><source>{source}</source>{target and f'<target>{target}</target>'}</segment>"
        for source, target in segments
    ]
    return f'<unit id="{identifier}">{"".join(parts)}</unit>'


def test_xliff_2_is_merged_file_by_file_with_the_translators_segmentation(tmp_path):
    segmented, other_file = make_unit_2(1, ("a. ", "à. "), ("b.", "bé.")), make_unit_2(1, ("z", "zède"))
    source = make_xliff_2(
        ("f", make_unit_2(1, ("a. b.", "")) + make_unit_2(2, ("d", ""))), ("g", make_unit_2(1, ("a. b.", "")))
    )
    existing = make_xliff_2(("h", other_file), ("f", segmented + make_unit_2(2, ("c", "cé"))))
    output, filled = merge(tmp_path, ".xliff", source, existing)
    targets = [target.text for target in etree.parse(output).iter("{*}target")]
    assert targets == ["à. ", "bé.", "D", "A. B.", "zède"] and filled == Filled(translated=2, kept=3)
    assert '<unit id="2"><notes><note category="previous-version">c → cé</note></notes><segment' in output.read_text()


@needs_shared
@pytest.mark.parametrize("name", ["trados-en-fr.sdlxliff", "memoq-en-fr.xlf"])
def test_a_real_job_is_unchanged_by_merging_its_source_again(tmp_path, name):
    source, output = SHARED / "data/formats" / name, tmp_path / name
    fill_document(source, output, ("en", "fr"), shout)
    content = output.read_bytes()
    assert fill_document(source, output, ("en", "fr"), shout).translated == 0
    assert output.read_bytes() == content


@pytest.mark.parametrize(
    ("suffix", "existing", "cause"),
    [
        (".po", header("de") + '\nmsgid "New"\nmsgstr "Neu"\n', "output.po is to be translated into de"),
        (".po", "Notes that are no catalogue.", "output.po is damaged or not a gettext catalogue"),
        (".xlf", xliff(make_unit(1, "a", "b"), 'source-language="en" target-language="de"'), "into de"),
        (".xlf", make_xliff_2(), "another version of XLIFF"),
        (".xlf", "<html/>", "not XLIFF"),
    ],
)
def test_an_output_that_cannot_be_merged_is_refused(tmp_path, suffix, existing, cause):
    with pytest.raises(NmtflowError, match=cause):
        merge(tmp_path, suffix, TEMPLATE if suffix == ".po" else xliff(make_unit(1, "a")), existing)
    assert (tmp_path / f"output{suffix}").read_text() == existing


@pytest.mark.parametrize(
    ("declared", "model", "is_accepted"),
    [
        ("sr_Cyrl", "sr-Latn", False),
        ("sr", "sr-Latn", False),
        ("sr@latin", "sr-Cyrl", False),
        ("sr_RS@ijekavianlatin", "sr", False),
        ("uz@cyrillic", "uz", False),
        ("pt_BR", "pt-PT", False),
        ("es_419", "es_ES", False),
        ("zh_TW", "zh", False),
        ("sr@latin", "sr_Latn", True),
        ("pt_BR.UTF-8", "pt-br", True),
        ("pt_BR", "pt", True),
        ("fr", "fr-CA", True),
        ("zh_TW", "zh-Hant", True),
        ("nb_NO", "no", True),
    ],
)
@pytest.mark.parametrize("kind", ["po header", "xliff attribute", "file name"])
def test_another_script_or_region_is_refused(tmp_path, declared, model, is_accepted, kind):
    name, text = {
        "po header": ("x.po", header(declared) + '\nmsgid "a"\nmsgstr ""\n'),
        "xliff attribute": ("x.xlf", xliff(make_unit(1, "a"), f'source-language="en-GB" target-language="{declared}"')),
        "file name": (f"app.{declared.removesuffix('.UTF-8')}.po", 'msgid "a"\nmsgstr ""\n'),
    }[kind]
    if is_accepted:
        assert fill(tmp_path, name, text, languages=("en-US", model))[1].translated == 1
    else:
        with pytest.raises(NmtflowError, match=f"but the model translates en-US into {model}"):
            fill(tmp_path, name, text, languages=("en-US", model))


@pytest.mark.parametrize(
    ("translation", "language", "other_language"),
    [
        ("Datei öffnen", "de", "fr"),
        ("No se puede guardar el archivo", "es", "pt"),
        ("Не вдалося відкрити файл", "uk", "ru"),
        ("Датотека не може да се отвори јер није пронађена", "sr-Cyrl", "sr-Latn"),
        ("无法打开文件", "zh", "ja"),
    ],
)
@pytest.mark.parametrize("suffix", [".po", ".xlf"])
def test_a_file_that_states_no_language_is_judged_by_its_translations(
    tmp_path, translation, language, other_language, suffix
):
    text = {
        ".po": f'msgid "a"\nmsgstr "{translation}"\n\nmsgid "b"\nmsgstr ""\n',
        ".xlf": xliff(make_unit(1, "a", translation) + make_unit(2, "b"), 'source-language="en"'),
    }[suffix]
    with pytest.raises(NmtflowError, match="has translations"):
        fill(tmp_path, f"messages{suffix}", text, languages=("en", other_language))
    assert fill(tmp_path, f"messages{suffix}", text, languages=("en", language))[1] == Filled(translated=1, kept=1)


def test_a_template_is_not_filled_into_the_locale_directory_of_another_language(tmp_path):
    (tmp_path / "en.po").write_text(TEMPLATE)
    with pytest.raises(NmtflowError, match="named for the language de"):
        fill_document(tmp_path / "en.po", tmp_path / "de/LC_MESSAGES/app.po", ("en", "fr"), shout)
    assert fill_document(tmp_path / "en.po", tmp_path / "fr/LC_MESSAGES/app.po", ("en", "fr"), shout).translated == 8
