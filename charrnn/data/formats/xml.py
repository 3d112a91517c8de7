"""Selecting elements of XML and HTML files by name, and reading fb2 books.

A name such as `item.title` matches an element or an attribute by its last part, and its ancestors
by the parts before. In HTML, a class or an id is a name too. A file is parsed as a stream, and only
the current row is in memory.
"""

import bisect
import functools
import html
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import contains
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder, tostring
from xml.parsers import expat

from charrnn.data.archives import MAX_RECORD_CHARS, Source
from charrnn.data.formats import fields
from charrnn.data.formats.decoding import decode
from charrnn.data.formats.html import HTMLTextParser, strip_html
from charrnn.data.formats.records import Record, check_length
from charrnn.errors import CharRNNError, describe
from charrnn.options import DataOptions

MAX_DEPTH = 250
_MAX_ROW_CHARS = 3 * MAX_RECORD_CHARS
_ELEMENT_CHARS = 50  # An element needs about as much memory as this many characters.
_SAMPLE_CHARS = 4_000_000
_FEED_CHARS = 1 << 16
_PARAGRAPHS = {"p", "v", "l", "line", "subtitle"}  # Their children are never lines of their own.
_LINE_BREAKS = {"br", "lb", "empty-line"}
_VERSES = {"stanza", "lg", "section", "title"}  # An empty line follows them.

Names = frozenset[str]


class _Path(NamedTuple):
    """The names of an element and of its ancestors, with the outermost first."""

    names: tuple[Names, ...]
    shown: str  # This is how messages name the element.
    is_html: bool


class _Node(NamedTuple):
    element: Element
    path: _Path
    ancestors: tuple[Element, ...]
    line: int


def read_xml(source: Source, options: DataOptions) -> Iterator[Record]:
    return _select(source, options, is_html=False)


def read_html_elements(source: Source, options: DataOptions) -> Iterator[Record]:
    return _select(source, options, is_html=True)


def read_fb2(source: Source, options: DataOptions) -> Iterator[str]:
    source.note("only its body is read; see --field, or --format text for all.")
    bodies = _select(source, options.replace(field="body", chat=False), is_html=False)
    return (("\n" if index else "") + body.text + "\n" for index, body in enumerate(bodies))


def _select(source: Source, options: DataOptions, is_html: bool) -> Iterator[Record]:
    """The first pass takes a sample to find the rows, and the second pass reads them."""
    sample = _sample(source, options, is_html)

    def find(name: str) -> list[_Node]:
        return [node for node in sample if _match(node, name) is not None]

    examples = _examples(sample)
    if options.chat:
        options = fields.with_chat_fields(options, source, find, examples)
    names = [*options.fields, *fields.other_fields(options)]
    if not options.fields:
        raise CharRNNError(
            f"Choose the elements of {source.name} with --field, or read its markup with "
            f"--format text. These hold text:\n{fields.list_fields(examples)}"
        )
    for name in filter(None, [*options.fields, options.label_field]):
        if not find(name):
            flag = "--field" if name in options.fields else "--label_field"
            raise fields.missing_field_error(source, name, flag, examples)
    if not is_html and len(paths := {node.path.shown for node in find(names[0])}) > 1:
        source.note(f"these are all read: {describe(sorted(paths))}. To read one, give its path.")
    depth = min((_row_depth(find(names[0]), find(name)) for name in names[1:]), default=MAX_DEPTH)
    del sample[:]

    for node, values in _rows(source, options, is_html, names, depth):
        texts, values = values[: len(options.fields)], values[len(options.fields) :]
        check_length(text := fields.join_fields(texts), source.name)
        yield fields.make_record(text, node.line, values, options)


def _sample(source: Source, options: DataOptions, is_html: bool) -> list[_Node]:
    """A saved page may start with megabytes of scripts and images, so its sample is longer."""
    target, sample = _Target(source, is_html, lambda path: True), []
    max_chars = _MAX_ROW_CHARS // 2 if is_html else _SAMPLE_CHARS
    for node in target.parse(options):
        sample.append(node)
        if node is target.ended[-1] and target.held_chars > max_chars:
            return sample + target.open[1:]
    return sample


def _row_depth(texts: list[_Node], others: list[_Node]) -> int:
    """A row is the innermost element that holds a text together with the other field."""
    holders = {holder for node in others for holder in (*node.ancestors, node.element)}
    rows = {}
    for node in texts:
        lineage = (*node.ancestors, node.element)
        if depth := sum(element in holders for element in lineage):
            rows[lineage[depth - 1]] = depth - 1
    counts = Counter(rows.values())
    # A field that is not in the sample is expected beside the text.
    parent = max(len(texts[0].ancestors) - 1, 0)
    return max(counts, key=lambda depth: (counts[depth], depth), default=parent)


def _rows(
    source: Source, options: DataOptions, is_html: bool, names: list[str], row_depth: int
) -> Iterator[tuple[_Node, list[str]]]:
    """Yield each match of the first name, with the nearest values of all the names."""

    def value(node: _Node, name: str) -> str:
        key = _match(node, name)
        return node.element.attrib[key] if key else _text(node.element, is_html)

    # A chat page names the speaker only above the first of their messages.
    lasting = {options.label_field, *(test.field for test in options.conditions if test.value)}
    latest: dict[str, list[_Node]] = defaultdict(list)
    found: dict[str, list[_Node]] = {name: [] for name in names}
    target = _Target(source, is_html, lambda path: any(_is_inside(path, name) for name in names))
    for node in target.parse(options):
        for name, nodes in found.items():
            if _match(node, name) is not None:
                while nodes and node.element in nodes[-1].ancestors:
                    nodes.pop()  # An element includes the matches inside it.
                nodes.append(node)
        if len(node.ancestors) > row_depth or _is_inside(node.path, names[0]):
            continue
        target.held_chars = 0
        if not any(found.values()):
            continue
        nearest = {name: _by_ancestor(found[name]) for name in names[1:]}
        for text in found[names[0]]:
            values, lineage = [value(text, names[0])], (text.element, *text.ancestors[::-1])
            for name in names[1:]:
                nodes = next(filter(None, map(nearest[name].get, lineage)), latest[name])
                if is_html and name in lasting:
                    above = bisect.bisect(nodes, text.line, key=lambda other: other.line)
                    nodes = nodes[max(above - 1, 0) :][:1]
                values.append("\n".join(value(other, name).strip() for other in nodes))
            yield text, values
        for name in nearest.keys() & lasting if is_html else ():
            latest[name] = nearest[name].get(node.element, latest[name])[-1:]
        found = {name: [] for name in names}


def _by_ancestor(nodes: list[_Node]) -> dict[Element, list[_Node]]:
    """For each element, list the least nested of the nodes inside it."""
    groups: dict[Element, list[_Node]] = {}
    for node in sorted(nodes, key=lambda node: len(node.ancestors)):
        for holder in (*node.ancestors, node.element):
            group = groups.setdefault(holder, [])
            if not group or len(group[0].ancestors) == len(node.ancestors):
                group.append(node)
    return groups


# Names


def _match(node: _Node, name: str) -> str | None:
    """Return "" if the element has this name, the attribute's name if that has, or else None."""
    if _has_name(node.path, name):
        return ""
    for key in node.element.keys():  # noqa: SIM118 (Iterating over an element gives its children.)
        if _has_name(_child_path(node.path, key, ""), name):
            return key
    return None


@functools.lru_cache(4096)
def _has_name(path: _Path, name: str) -> bool:
    parts, names = fields.fold(name).strip(".#").split("."), list(path.names)
    if fields.fold(name) in names[-1]:  # A tag may contain dots.
        return True
    if not path.is_html:
        return len(parts) <= len(names) and all(map(contains, names[-len(parts) :], parts))
    for part in parts[:-1]:  # As in `div.text` and `message.text`, any level outside will do.
        while names and part not in names[0]:
            del names[0]
    return bool(names) and parts[-1] in names[-1]


@functools.lru_cache(4096)
def _is_inside(path: _Path, name: str) -> bool:
    """Whether an ancestor of the element has this name."""
    ancestors = (path._replace(names=path.names[:end]) for end in range(1, len(path.names)))
    return any(_has_name(ancestor, name) for ancestor in ancestors)


@functools.lru_cache(4096)
def _child_path(parent: _Path, tag: str, classes: str) -> _Path:
    names = frozenset(map(fields.fold, [tag, tag.rpartition(":")[2], *classes.split()]))
    shown = ".".join(
        [tag, *classes.split()[:2]] if classes else [*parent.shown.split(".")[-1:], tag]
    )
    return _Path((*parent.names, names), shown.lstrip("."), parent.is_html)


def _examples(sample: list[_Node]) -> fields.Examples:
    examples = defaultdict(list)
    for element, path, *_ in sample:
        if _has_own_text(element) and element.tag not in ("script", "style"):
            examples[path.shown].append("".join(element.itertext()))
        for key, text in element.items():
            if " " in text and key not in ("class", "style"):
                examples[f"{element.tag}.{key}"].append(text)
    return examples


# The text of an element


def _text(element: Element, is_html: bool) -> str:
    if is_html:
        markup = tostring(element, "unicode", method="html")
        return "".join(HTMLTextParser().extract([markup[: markup.rfind(">") + 1]])).rstrip("\n")
    if len(element):
        return re.sub(r"\n{3,}", "\n\n", "".join(_lines(element))).strip("\n")
    # In feeds and blog exports, these elements hold HTML by definition.
    holds_html = element.tag == "content:encoded" or element.get("type") == "html"
    return strip_html(element.text or "") if holds_html else element.text or ""


def _lines(element: Element) -> Iterator[str]:
    """An element with text of its own is a paragraph. In any other, each child starts a line."""
    tag = element.tag.lower()
    if tag in _LINE_BREAKS:
        yield "\n"
    elif tag in _PARAGRAPHS or _has_own_text(element):
        parts = ("".join(_inline(element))).split("\0")
        yield "".join(re.sub(r"[ \t\r\n]+", " ", part).strip(" ") + "\n" for part in parts)
    else:
        yield from itertools.chain.from_iterable(map(_lines, element))
    if tag in _VERSES:
        yield "\n"


def _inline(element: Element) -> Iterator[str]:
    """A null character, which XML can't contain, stands for a line break."""
    yield "\0" if element.tag.lower() in _LINE_BREAKS else element.text or ""
    for child in element:
        yield from _inline(child)
        yield child.tail or ""


def _has_own_text(element: Element) -> bool:
    texts = [element.text, *(child.tail for child in element)]
    return any(text and not text.isspace() for text in texts)


# Parsing


class _Target:
    """Receives a parser's events. An element stays in the tree only if `is_needed` says so."""

    def __init__(self, source: Source, is_html: bool, is_needed: Callable[[_Path], bool]) -> None:
        self._source, self._is_html = source, is_html
        self._is_needed = functools.lru_cache(4096)(is_needed)
        self._builder = TreeBuilder()
        self.ended: list[_Node] = []
        self.open = [_Node(self._builder.start("", {}), _Path((), "", is_html), (), 0)]
        self.held_chars = 0  # The caller resets this when it lets go of the elements.
        self.line: Callable[[], int] = itertools.count(1).__next__  # HTML has only an order.
        self.data = self._builder.data

    def parse(self, options: DataOptions) -> Iterator[_Node]:
        """Yield each element when it ends."""
        feed = _html_parser(self) if self._is_html else _xml_parser(self, self._source)
        for piece in itertools.chain(_pieces(decode(self._source, options)), [""]):
            feed(piece)
            self.held_chars += len(piece) + _ELEMENT_CHARS * len(self.ended)
            if self.held_chars > _MAX_ROW_CHARS:
                raise CharRNNError(
                    f"{self._source.name} has a row of more than {_MAX_ROW_CHARS:,} characters, "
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
        self.open.append(_Node(element, path, ancestors, self.line()))

    def end(self, tag: str) -> None:
        self._builder.end(tag)
        self.ended.append(node := self.open.pop())
        if not self._is_needed(node.path):
            del self.open[-1].element[-1]

    def close(self) -> None:
        """lxml calls this at the end of the page."""


def _pieces(chunks: Iterable[str]) -> Iterator[str]:
    for index, chunk in enumerate(filter(None, chunks)):
        text = chunk if index else chunk.lstrip("\ufeff \t\r\n")  # expat refuses a blank start.
        yield from (text[start : start + _FEED_CHARS] for start in range(0, len(text), _FEED_CHARS))


def _html_parser(target: _Target) -> Callable[[str], Any]:
    from lxml import etree

    parser = etree.HTMLParser(target=target, encoding="utf-8")
    return lambda text: parser.feed(text.encode()) if text else parser.close()


def _xml_parser(target: _Target, source: Source) -> Callable[[str], None]:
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
                f"({expat.ErrorString(error.code)}). Fix it, or give --format html or text."
            ) from error

    parser = expat.ParserCreate()
    parser.buffer_text = parser.specified_attributes = True
    parser.StartElementHandler, parser.EndElementHandler = target.start, target.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = target.data, refuse_entity
    parser.SkippedEntityHandler = lambda name, _: target.data(html.unescape(f"&{name};"))
    parser.UseForeignDTD()  # With this, an undefined entity such as &nbsp; is not an error.
    target.line = lambda: parser.CurrentLineNumber
    return feed
