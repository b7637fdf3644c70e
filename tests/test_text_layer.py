"""The text layer on its own, with a stand-in for the model."""

import random
import unicodedata
from functools import partial
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from nmtflow import NmtflowError
from nmtflow.text.checks import check
from nmtflow.text.glossary import Glossary
from nmtflow.text.layer import TextLayer
from nmtflow.text.marks import ALL_MARKS, MARKS
from nmtflow.text.numbers import hide_numbers_and_codes
from nmtflow.text.placing import Alignment
from nmtflow.text.profile import Profile
from nmtflow.text.protection import hide_shapes
from nmtflow.text.rounds import Answer, translate_lines
from nmtflow.text.spans import MOST_SPANS, Role, Spans

TEXT = [
    'Then the quick girl said "stop", and the lazy dog\'s friend jumps over a box in Paris (at 0123456789)!',
    "Maybe a woman is eating an apple with NATO: do not save the file name; is it well-known?",
    "SOME CAPITALS: ABCDEFGHIJKLMNOPQRSTUVWXYZ, 5%.",
]
WORD, NUMBER, OPEN, CLOSE, SYMBOL = (marks[0] for marks in MARKS.values())


def layer_for(languages=("en", "fr"), text=TEXT, terms=(), protect=(), tags=()):
    lines = [f"{line} {index}" for line in text for index in range(5)]  # a profile counts distinct sentences
    return TextLayer(languages, Profile.learn(lines, tags), True, Glossary(list(terms), list(protect)))


def size(text):
    return len(text.replace(" ", ""))


def sentences(line, layer=None, room=1000):
    return [piece for piece in (layer or layer_for()).split(line, size, room) if not isinstance(piece, str)]


def shown(line, layer=None, room=1000):
    """What a model is given first."""
    return [sentence.attempts(True)[0].source for sentence in sentences(line, layer, room)]


def through(line, model=lambda source: source, layer=None):
    """The translation by a model that is a function of text."""

    def answer(attempts):
        pairs = [(attempt.source, model(attempt.source)) for attempt in attempts]
        return [[Answer(pair[1], 0.0, partial(Alignment.unknown, *pair))] for pair in pairs]

    stand_in = SimpleNamespace(room=1000, size=size, answer=answer)
    return translate_lines([line], layer or layer_for(), stand_in, None)[0][0].text


def spans_of(line):
    spans = Spans()
    hide_numbers_and_codes(hide_shapes(line, spans), spans, ("en", "fr"))
    return [span.text for span in spans.values()]


@pytest.mark.parametrize(
    "span",
    [
        *("https://example.com/a_(b)?x=1&y=%20#z", "www.example.org/é", "bob.x+y@mail.example.org", "example.com"),
        *("/usr/local/bin/run.sh", "~/.bashrc", "../src/main.py", r"C:\Program Files\App\a.exe", "README.md"),
        *("`rm -rf build`", "``a b``", "<code>a b</code>", "--force", "-x", "file_name"),
        *(
            "os.path.join()",
            "std::vector",
            "core.editor",
            "__init__",
            "@bob",
            "#news",
            "<x1/>",
            "<br>",
            "&amp;",
            "&#8212;",
            r"\n",
        ),
        *("%s", "%5.2f", "%1$s", "%(name)s", "%llu", "%.*s", "%%", "%qD", "%<int%>", "%1", "%@", "%PRODUCTNAME"),
        *("{}", "{0}", "{name!r:>5}", "{{ x }}", "${HOME}", "$1", "$name", "$(ARG1)", "%{count}", ":attribute"),
        *("🎈", "👩🏽‍🚀", "🇫🇷", "1️⃣", "❤️", "XR-2000", "A5-0345/2003", "v2.3.1", "iPhone", "1,234.5", "2003-04-05"),
    ],
)
def test_a_span_is_found_whole_and_without_the_punctuation_around_it(span):
    for line in (f"See {span} now", f"See {span}.", f"See ({span}), then"):
        assert spans_of(line) == [span]


@pytest.mark.parametrize(
    "line", ["and/or he/she/they", "e.g. the U.S. i.e. here", "well-known -- a - b", "a < b and c > d", "R&D, AT&T"]
)
def test_ordinary_text_has_no_spans(line):
    assert spans_of(line) == []


def test_only_the_digits_of_a_number_with_a_word_are_a_span():
    assert spans_of("50%off, 20% of 2nd 10km, a 3-year-old, $1.50") == ["50", "20", "2", "10", "3", "1.50"]


def test_a_span_ends_where_chinese_goes_on():
    assert spans_of("请访问https://a.cn/x获取file.txt文件和%s个") == ["https://a.cn/x", "file.txt", "%s"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("A dog jumps. A woman is eating.", ["A dog jumps.", "A woman is eating."]),
        ("a dog jumps. a woman is eating.", ["a dog jumps.", "a woman is eating."]),
        ('"A dog jumps. Is it lazy?" (Do stop. Then save.)', ["A dog jumps.", "Is it lazy?", "Do stop.", "Then save."]),
        ('"Stop!" said the girl.', ['"Stop!" said the girl.']),
        ("See example.com. Then stop.", [f"See {WORD}.", "Then stop."]),
    ],
)
def test_lines_are_split_into_sentences(line, expected):
    assert shown(line) == expected
    assert through(line) == line


@pytest.mark.parametrize(
    ("language", "words"), [("en", "Dr. Plum"), ("en", "No. 8"), ("en", "Feb. 3"), ("de", "z. B. Paris")]
)
def test_a_long_line_is_not_cut_after_an_abbreviation(language, words):
    line = " ".join(10 * [f"The girl said {words} is in the box."])
    for room in (60, 25, 16):
        assert sum(words in part for part in shown(line, layer_for((language, "fr")), room)) == 10


def test_a_span_counts_as_one_token_towards_a_sentences_length():
    line = "The <b>girl</b> is at https://example.com/a/long/address."
    assert len(layer_for().split(line, lambda text: len(text.encode()), 20)) == 1


def test_sentences_are_joined_as_the_target_language_writes():
    assert through("你好。我很好！", layer=layer_for(("zh", "en"), ["你好。我很好！"])) == "你好。 我很好！"
    assert through("Do stop. Do save.", layer=layer_for(("en", "zh"))) == "Do stop.Do save."


def test_every_part_of_a_line_gets_its_tag():
    parts = shown("<law> The girl is eating. The dog jumps, the woman jumps.", layer_for(tags=["<law>"]), 25)
    assert parts == ["<law> The girl is eating.", "<law> The dog jumps,", "<law> the woman jumps."]


@pytest.mark.parametrize("form", [str.upper, str.title, lambda line: line.replace("eating", "EATING")])
def test_capitals_and_titles_are_shown_as_an_ordinary_sentence(form):
    line = "A girl is eating an apple in Paris."
    assert shown(form(line)) == [line]
    assert through(form(line)) == (line.upper() if form is str.upper else line)


def test_a_title_may_have_small_words_and_brackets():
    assert shown("The Girl (lazy) is Eating an Apple.") == ["The girl (lazy) is eating an apple."]


def test_names_and_acronyms_keep_their_capitals():
    for line in ("The girl is in Paris with NATO.", "The Quick Ltd jumps.", "NATO"):
        assert shown(line) == [line]


@pytest.mark.parametrize(
    "line",
    ['The gi\xadrl\'s \u200bdog said "stop".', "The girl’s dog said “stop”.", "The girl‘s dog said «\xa0stop\xa0»."],
)
def test_invisible_characters_and_unseen_quotes_make_no_difference(line):
    assert shown(line) == ['The girl\'s dog said "stop".']


def test_text_is_composed_and_keeps_the_joiners_that_its_script_needs():
    lines = ["Un café très serré", "می\u200cخواهم", "क्\u200dष"]
    layer = layer_for(text=lines)
    assert [shown(unicodedata.normalize("NFD", line), layer)[0] for line in lines] == lines


@pytest.mark.parametrize("line", ["6", "28", "-", "...", "1,234.5", " ", "🎈", "%s: %d", "https://a.org", "Привет!"])
def test_a_line_without_known_words_is_copied(line):
    assert not sentences(line) and through(line) == line


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("  Do stop.\n\tThen save\n", ["Do stop.", "Then save"]),
        ("## The box", ["The box"]),
        ("  - [x] the box\r\n  2) the dog", ["the box", "the dog"]),
        ("| the box | the dog |", ["the box", "the dog"]),
        ("  --size=N  save the file", ["save the file"]),
        ("  -a, --all     do not stop", ["do not stop"]),
        ("<p><b>The box.</b> 🎈</p><li>The dog</li>", ["The box.", "The dog"]),
        ("The girl is\n  eating.", [f"The girl is{SYMBOL} eating."]),
        ("A <i>quick</i> dog 🎈 jumps in Łódź.", [f"A{OPEN} quick{CLOSE} dog jumps in {WORD}."]),
        (
            "A **quick** [dog](https://a.org).",
            [f"A{OPEN} quick{CLOSE}{MARKS[Role.OPEN][1]} dog{MARKS[Role.CLOSE][1]}."],
        ),
        ("{n, plural, one {# dog} other {# dogs}}", [f"{NUMBER} dog", f"{NUMBER} dogs"]),
        ("Save <name> in the box", [f"Save {WORD} in the box"]),
        ("Save %s...%s to the box", [f"Save {WORD}...{MARKS[Role.WORD][1]} to the box"]),
        ("A <b><i>quick</i> dog</b> jumps", ["A quick dog jumps"]),
        ("Sa_ve the file", ["Save the file"]),
        (f"The {ALL_MARKS} dog \U00040000 jumps", ["The dog jumps"]),
    ],
)
def test_layout_and_spans_are_hidden_from_the_model_and_put_back(line, expected):
    assert shown(line) == expected
    assert through(line) == line


def test_a_tag_inside_a_word_goes_round_it():
    assert through("The <b>d</b>og jumps") == "The <b>dog</b> jumps"


@pytest.mark.parametrize(
    ("source", "answer", "expected"),
    [
        ("12,500", "12 500", "12 500"),
        ("12500", "12.500", "12.500"),
        ("12,500", "1250", "12\xa0500"),
        ("3.14", "3,14", "3,14"),
        ("3.14", "314", "3.14"),
        ("0.125", "0125", "0,125"),
        ("5830", "5830 5830", "5830"),
        ("28", "2888", "28"),
        ("2", "deux", "deux"),
    ],
)
def test_a_number_keeps_its_value(source, answer, expected):
    assert through(f"The {source} dogs", lambda text: text.replace(source, answer)) == f"The {expected} dogs"


def test_a_miscopied_number_is_corrected_without_asking_again():
    assert through("The 2013 dogs at 5", lambda _: "Les chiens de 2003 à 5") == "Les chiens de 2013 à 5"


def test_terms_match_whole_words_in_their_case_and_the_longest_wins():
    terms = [("dog", "toutou"), ("lazy dog", "carpette"), ("VLC", "VLC"), ("Box", "Boîte"), ("C++", "C++")]
    layer = layer_for(terms=terms)
    line = "Dog friend, the lazy dog, dogs, a box, a Box, VLC, C++ and www.dog.com."
    assert through(line, layer=layer) == "Toutou friend, the carpette, dogs, a box, a Boîte, VLC, C++ and www.dog.com."
    assert through("THE DOG JUMPS", layer=layer) == "THE TOUTOU JUMPS"
    chinese = layer_for(("zh", "en"), ["我的猫很好"], [("猫", "cat")])
    assert through("我的猫很好", layer=chinese) == "我的cat很好"


def test_the_users_patterns_come_before_all_others():
    assert shown("The [[a %s b]] dog", layer_for(protect=[r"\[\[.*?\]\]", "x*"])) == [f"The {WORD} dog"]
    with pytest.raises(NmtflowError, match="not a regular expression"):
        Glossary(protect=["("])


def test_a_model_cannot_lengthen_an_address():
    assert through("See https://a.org now", lambda _: f"Voir{WORD}/x") == "Voir https://a.org /x"
    assert through("The %s file", lambda _: f"Die {WORD}-Datei") == "Die %s-Datei"


def test_a_model_cannot_add_syntax():
    answer = f"Le %s {WORD} 100 % de <b>chien{ALL_MARKS}"
    assert through("The %(name)s dog", lambda _: answer) == "Le %(name)s 100 de chien"


@pytest.mark.parametrize("seed", range(200))
def test_any_answer_is_repaired_to_well_nested_tags_and_ordered_placeholders(seed):
    choose = random.Random(seed)
    names = iter(range(100))

    def phrase(depth):
        parts = []
        for _ in range(choose.randint(1, 3)):
            number = next(names)
            tag = f"<t{number}>{phrase(depth - 1)}</t{number}>" if depth and choose.random() < 0.5 else "dog"
            parts += [tag, choose.choice(["", f"%{number + 1}d", f"{{v{number}}}", "🎈"])]
        return " ".join(filter(None, parts))

    def shape(text):
        def own(element):
            words = " ".join([element.text or "", *(child.tail or "" for child in element)])
            return sorted(spans_of(words))

        return {e.tag: (own(e), sorted(c.tag for c in e)) for e in ElementTree.fromstring(f"<r>{text}</r>").iter()}

    line = f"The {phrase(2)} jumps"
    output = through(line, lambda _: " ".join(choose.choices([*ALL_MARKS, *["chien"] * 12], k=choose.randint(0, 25))))
    assert shape(output) == shape(line)
    assert [span for span in spans_of(output) if span[0] == "%"] == [span for span in spans_of(line) if span[0] == "%"]


def test_training_pairs_are_marked_as_sentences_are_for_translating():
    layer = layer_for()
    source = "Save <b>%d</b> dog’s files in '%s' at %x"
    assert layer.pair(source, "Dans « %s », sauver <b>%d</b> fichiers à %y") == (
        f"Save{OPEN} {NUMBER}{CLOSE} dog's files in '{WORD}' at %x",
        f"Dans « {WORD} », sauver{OPEN} {NUMBER}{CLOSE} fichiers à %y",
    )
    source = source.removesuffix(" at %x")
    assert [layer.pair(source, source)[0]] == shown(source)
    assert layer.pair("Sa_ve The File", "保存(_V)") == ("Save the file", "保存")


def test_a_line_with_too_many_spans_is_refused():
    with pytest.raises(NmtflowError, match="more than 65,000"):
        sentences("a 🎈 " * (MOST_SPANS + 1))


@pytest.mark.parametrize(
    ("source", "translation", "failed"),
    [
        ("We get up at 7.", "Nous nous levons à sept heures.", []),
        ("It cost 12,500 in 2003-04.", "Il a coûté 12 500 de 2003 à 04.", []),
        ("A man in a red hat.", "Un homme en rouge en rouge.", ["repeated_words"]),
        ("A very big red hat.", "Un très très très grand.", ["repeated_words"]),
        ("A man in a red hat sits on a long bench.", "Un homme.", ["too_short"]),
        ("A man in a red hat sits on a long bench.", "戴红帽的男人坐在长椅上。", []),
        ("Hi.", "Un homme est assis sur un banc.", ["too_long"]),
        ("Number 28.", "Numéro 2.", ["number_changed"]),
        ("A number.", "Numéro 2.", ["number_invented"]),
        ("A dog.", "Un chien.", ["term_missing"]),
        ("See www.dog.com", "Voir www.dog.com", []),
    ],
)
def test_checks(source, translation, failed):
    assert check(source, translation, Glossary([("dog", "toutou")])) == failed
