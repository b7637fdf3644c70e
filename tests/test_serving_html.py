"""`format=html`: the prose is translated, and the markup comes back as it was sent."""

import re

import lxml.html
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmtflow.serving.markup import Run, split_html

FRAGMENTS = [
    "<p>", "</p>", "<b>", "</b>", "<I class='a>b'>", "</I>", "<br>", "<img alt='x'/>", "<code>", "</code>",
    "<!-- x -->", "<script>x<y</script>", "<li>", "<span translate=no>", "</span>", "<!DOCTYPE html>", "word", "é",
]  # fmt: skip


def translated(source, translate):
    return "".join(part.restore(translate(part.text)) if isinstance(part, Run) else part for part in split_html(source))


def shout(text):
    return re.sub(r"(<[^>]*>|&\w+;)|[^<&]+", lambda match: match[1] or match[0].upper(), text)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('<p class="x">a <a href="?a=1&b">dog</a></p><p>cat', '<p class="x">A <a href="?a=1&b">DOG</a></p><p>CAT'),
        (
            "<style>p {}</style><pre>ls\n</pre>run <code>rm</code>",
            "<style>p {}</style><pre>ls\n</pre>RUN <code>rm</code>",
        ),
        ('<b translate="no">a <b>b</b> c</b> d', '<b translate="no">a <b>b</b> c</b> D'),
        ("<div class='x notranslate'><p>a</p></div>b", "<div class='x notranslate'><p>a</p></div>B"),
        ("caf&eacute; &amp; it&#39;s &lt;b&gt;", "CAFÉ &amp; IT'S &lt;B&gt;"),
        ("<ul>\n  <li>a\n    dog</li>\n</ul>", "<ul>\n  <li>A DOG</li>\n</ul>"),
        ("", ""),
    ],
)
def test_only_prose_changes(source, expected):
    assert translated(source, shout) == expected


def test_a_sentence_reaches_the_translator_whole_and_blocks_apart():
    parts = split_html("<h1>Hats</h1><p>A <em title='x'>blue</em> hat<br>Sold</p>")
    runs = [re.sub(r"\d", "", part.text) for part in parts if isinstance(part, Run)]
    assert runs == ["Hats", "A <t>blue</t> hat", "Sold"]


def test_what_a_model_writes_never_becomes_markup():
    invented = "<script>1</script> <t9> & <i>"
    page = lxml.html.fromstring(translated("<p>a</p>", lambda _: invented))
    assert (list(page), page.text) == ([], invented)


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join))
def test_any_mixture_of_tags_comes_back_byte_for_byte(source):
    assert translated(source, lambda text: text) == source
