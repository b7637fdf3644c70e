"""An XLIFF segment as text with tags such as <x1/> and <g2>…</g2>, and such text as a segment again."""

import re
from copy import deepcopy
from itertools import count

from lxml import etree

from nmtflow.corpus.readers.inline import CLOSERS, OPENERS, WRAPPERS, is_deleted
from nmtflow.corpus.readers.markup import Element, name_of

XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
_TAG = re.compile(r"(<x\d+/>|</?g\d+>)")
_INDENTATION = re.compile(r"[ \t]*\n[ \t]+")


class Tagged:
    def __init__(self, source: Element) -> None:
        literal = "".join(source.itertext())
        self.numbers = (number for number in count(1) if not re.search(rf"</?[xg]{number}/?>", literal))
        self.codes: dict[str, Element] = {}  # tags that stand for a whole element
        self.wrappers: dict[str, Element] = {}  # both tags of each element that holds text
        self.text = self._spelled(source)
        if not any(element.get(XML_SPACE) == "preserve" for element in (source, *source.iterancestors())):
            self.text = _INDENTATION.sub(" ", self.text)

    def _spelled(self, element: Element) -> str:
        closers = _closers(element)
        closing_tags: dict[Element, str] = {}
        text = element.text or ""
        for child in element:
            if child in closing_tags:
                text += self._code(closing_tags[child], child)
            elif child in closers:
                number = next(self.numbers)
                closing_tags[closers[child]] = f"</g{number}>"
                text += self._code(f"<g{number}>", child)
            elif name_of(child) and not is_deleted(child):
                text += self._wrapper(child) if _holds_text(child) else self._code(f"<x{next(self.numbers)}/>", child)
            text += child.tail or ""
        return str(text)

    def _code(self, tag: str, element: Element) -> str:
        self.codes[tag] = element
        return tag

    def _wrapper(self, element: Element) -> str:
        number = next(self.numbers)
        self.wrappers |= {f"<g{number}>": element, f"</g{number}>": element}
        return f"<g{number}>{self._spelled(element)}</g{number}>"

    def fits(self, translation: str) -> bool:
        """Whether it has text, and each tag once, well nested."""
        tags = [tag for tag in _TAG.findall(translation) if tag in self.codes or tag in self.wrappers]
        opened: list[str] = []
        for tag in tags:
            if tag.startswith("<g"):
                opened.append(tag)
            elif tag.startswith("</") and (not opened or opened.pop() != tag.replace("/", "")):
                return False
        return bool(translation.strip()) and sorted(tags) == sorted([*self.codes, *self.wrappers])

    def write(self, translation: str, target: Element) -> None:
        """Replace the content of `target` with a translation that fits."""
        target.text, target[:] = None, []
        parent = target
        for part in _TAG.split(translation):
            if part in self.codes:
                parent.append(deepcopy(self.codes[part]))
                parent[-1].tail = None
            elif part not in self.wrappers:
                _append_text(parent, part)
            elif part.startswith("</"):
                parent = parent.getparent()
            else:
                parent = etree.SubElement(parent, self.wrappers[part].tag, self.wrappers[part].attrib)


def _holds_text(element: Element) -> bool:
    is_protected = element.get("translate") == "no" or element.get("mtype") == "protected"
    return name_of(element) in WRAPPERS and not is_protected and bool(element.text or len(element))


def _closers(element: Element) -> dict[Element, Element]:
    """Among its children, the closing code of each opening one, where the two are well nested."""
    closers: dict[Element, Element] = {}
    opened: list[Element] = []
    for child in element:
        if name_of(child) in OPENERS:
            opened.append(child)
        elif name_of(child) in CLOSERS and opened and _pair_id(opened[-1]) == _pair_id(child):
            closers[opened.pop()] = child
    return closers


def _pair_id(code: Element) -> str:
    return str(code.get("startRef") or code.get("rid") or code.get("id"))


def _append_text(parent: Element, text: str) -> None:
    if len(parent):
        parent[-1].tail = (parent[-1].tail or "") + text
    else:
        parent.text = (parent.text or "") + text
