"""Parsing XML or HTML as a stream of elements, and matching their names.

A name such as `item.title` matches an element by its last part, and its ancestors by the parts
before. In HTML, a class or an id is a name too. Internally, `:title` also matches a tag with a
prefix, such as `dc:title`, and `@title` matches an attribute.
"""

import functools
import html
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from charrnn.errors import CharRNNError
from charrnn.readers.archives import MAX_RECORD_CHARS, Source
from charrnn.readers.decoding import decode
from charrnn.readers.fields import fold
from charrnn.readers.spec import Spec
from charrnn.strings import fix_surrogates

MAX_DEPTH = 250
MAX_ROW_CHARS = 3 * MAX_RECORD_CHARS
_ELEMENT_CHARS = 50  # An element needs about as much memory as this many characters.
_FEED_CHARS = 1 << 16
# Backups of text messages write an emoji as two such references, which XML forbids.
_SURROGATE_PAIR = re.compile(r"&#(5[56]\d{3});&#(5[67]\d{3});")


class ElementPath(NamedTuple):
    names: tuple[frozenset[str], ...]  # for the element and its ancestors, with the outermost first
    shown: str  # This is how messages name the element.
    is_html: bool


class Node(NamedTuple):
    element: Element
    path: ElementPath
    ancestors: tuple[Element, ...]
    order: int  # This counts the elements that start before it.
    line: int


def match(node: Node, name: str) -> str | None:
    """Return "" if the element has this name, the attribute's name if that has, or else None."""
    if "@" not in name:
        return "" if _has_name(node.path, name) else None
    keys = node.element.keys()
    return next(
        (key for key in keys if _has_name(_child_path(node.path, f"@{key}", ""), name)), None
    )


@functools.lru_cache(4096)
def _has_name(path: ElementPath, name: str) -> bool:
    *outer, last = fold(name).strip(".#").split(".")
    if fold(name) in path.names[-1]:  # A tag may contain dots.
        return True
    levels = list(path.names if path.is_html else path.names[-len(outer) - 1 :])
    for part in outer:
        # In HTML, as in `div.text` and `message.text`, the element or any ancestor will do.
        while levels and levels[0].isdisjoint((part, f":{part}")):
            levels = levels[1:] if path.is_html else []
        levels = levels if path.is_html else levels[1:]
    return bool(levels) and last in levels[-1]


@functools.lru_cache(4096)
def is_inside(path: ElementPath, name: str) -> bool:
    """Whether an ancestor of the element has this name."""
    ancestors = (path._replace(names=path.names[:end]) for end in range(1, len(path.names)))
    return any(_has_name(ancestor, name) for ancestor in ancestors)


@functools.lru_cache(4096)
def _child_path(parent: ElementPath, tag: str, classes: str) -> ElementPath:
    names = frozenset(map(fold, [tag, ":" + tag.rpartition(":")[2], *classes.split()]))
    shown = [tag, *classes.split()[:2]] if classes else [parent.shown.split(".")[-1], tag]
    return ElementPath((*parent.names, names), ".".join(shown).lstrip("."), parent.is_html)


class Parser:
    """Receives a parser's events. An element stays in the tree only if `is_needed` says so."""

    def __init__(
        self, source: Source, is_html: bool, is_needed: Callable[[ElementPath], bool]
    ) -> None:
        self._source, self._is_html = source, is_html
        self._is_needed = functools.lru_cache(4096)(is_needed)
        self._builder = TreeBuilder()
        self.ended: list[Node] = []
        self.open = [Node(self._builder.start("", {}), ElementPath((), "", is_html), (), 0, 0)]
        self.held_chars = 0  # The caller resets this when it lets go of the elements.
        self._order = 0
        self.line: Callable[[], int] = lambda: self._order  # lxml doesn't report lines.
        self.data = self._builder.data

    def parse(self, spec: Spec) -> Iterator[Node]:
        """Yield each element when it ends."""
        feed = _html_parser(self) if self._is_html else _xml_parser(self, self._source)
        for piece in itertools.chain(_pieces(decode(self._source, spec)), [""]):
            feed(piece)
            self.held_chars += len(piece) + _ELEMENT_CHARS * len(self.ended)
            if self.held_chars > MAX_ROW_CHARS:
                raise CharRNNError(
                    f"{self._source.name} has a row of more than {MAX_ROW_CHARS:,} characters, "
                    "which is the limit. Choose smaller elements that are close to each other."
                )
            yield from self.ended
            self.ended.clear()

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self.open) > MAX_DEPTH:
            raise CharRNNError(f"{self._source.name} has elements nested over {MAX_DEPTH} deep.")
        parent, classes = self.open[-1], ""
        if self._is_html:
            classes = f"{attributes.get('class', '')} {attributes.get('id', '')}".strip()
        element, path = (
            self._builder.start(tag, dict(attributes)),
            _child_path(parent.path, tag, classes),
        )
        ancestors = (*parent.ancestors, parent.element) if parent.path.names else ()
        self._order += 1
        self.open.append(Node(element, path, ancestors, self._order, self.line()))

    def end(self, tag: str) -> None:
        self._builder.end(tag)
        self.ended.append(node := self.open.pop())
        if not self._is_needed(node.path):
            del self.open[-1].element[-1]

    def close(self) -> None:
        """lxml calls this at the end of the page."""


def _pieces(chunks: Iterable[str]) -> Iterator[str]:
    held_back = ""
    for index, chunk in enumerate(filter(None, chunks)):
        text = held_back + (chunk if index else chunk.lstrip("\ufeff \t\r\n"))
        text = _SURROGATE_PAIR.sub(
            lambda pair: fix_surrogates(chr(int(pair[1])) + chr(int(pair[2]))), text
        )
        text, held_back = text[:-15], text[-15:]  # A pair may continue in the next chunk.
        yield from (text[start : start + _FEED_CHARS] for start in range(0, len(text), _FEED_CHARS))
    if held_back:
        yield held_back


def _html_parser(target: Parser) -> Callable[[str], Any]:
    from lxml import etree

    parser = etree.HTMLParser(target=target, encoding="utf-8")
    return lambda text: parser.feed(text.encode()) if text else parser.close()


def _xml_parser(target: Parser, source: Source) -> Callable[[str], None]:
    """expat opens no other file unless a handler does, and no entity can be defined."""

    def refuse_entity(name: str, *_: object) -> None:
        raise CharRNNError(
            f"{source.name} defines the entity {name[:40]!r}, which could expand without limit or "
            "name another file. Remove the entities, or read the markup with --format text."
        )

    def feed(text: str) -> None:
        try:
            parser.Parse(text, not text)
        except expat.ExpatError as error:
            raise CharRNNError(
                f"{source.name}, line {error.lineno}: not valid XML "
                f"({expat.ErrorString(error.code)}). Fix that line."
            ) from error

    parser = expat.ParserCreate()
    parser.buffer_text = parser.specified_attributes = True
    parser.StartElementHandler, parser.EndElementHandler = target.start, target.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = target.data, refuse_entity
    parser.SkippedEntityHandler = lambda name, _: target.data(html.unescape(f"&{name};"))
    parser.UseForeignDTD()  # With this, an undefined entity such as &nbsp; is not an error.
    target.line = lambda: parser.CurrentLineNumber
    return feed
