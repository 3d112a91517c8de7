"""Records from the elements of XML and HTML files, and the text of fb2 books.

A first pass takes a sample to find the rows. In the second, only the current row is in memory.
"""

import bisect
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from xml.etree.ElementTree import Element, tostring

from charrnn.errors import CharRNNError, describe
from charrnn.readers import elements, fields
from charrnn.readers.archives import Source
from charrnn.readers.elements import Node, Parser, is_inside, match
from charrnn.readers.html import HTMLTextParser, is_hidden, strip_html
from charrnn.readers.records import Record, check_length
from charrnn.readers.spec import Spec
from charrnn.strings import Condition

_SAMPLE_CHARS = 4_000_000
# A page gives a heading or a speaker's name only once, above all the texts that it applies to.
_LASTING = re.compile(r"name|author|sender|from|user|speaker|\bh[1-6]$")
_FORWARDED = re.compile(r"forward|quote")


def read_xml(source: Source, spec: Spec) -> Iterator[Record]:
    return _select(source, spec, is_html=False)


def read_html_elements(source: Source, spec: Spec) -> Iterator[Record]:
    return _select(source, spec, is_html=True)


def read_fb2(source: Source, spec: Spec) -> Iterator[str]:
    source.note("only its body is read; see --field, or --format text for all.")
    unnamed = (Condition("body.name", "=", ""),)
    bodies = read_xml(source, replace(spec, fields=("body",), where=unnamed))
    texts = (body.text for body in bodies if body.values[0] not in ("notes", "comments"))
    return (("\n" if index else "") + text + "\n" for index, text in enumerate(texts))


def _select(source: Source, spec: Spec, is_html: bool) -> Iterator[Record]:
    spec, names, row_depth = _plan(source, spec, is_html)
    texts, first_test = len(spec.fields), len(names) - len(spec.where)

    def value(node: Node, index: int) -> str:
        if key := match(node, names[index]):
            return node.element.attrib[key]
        if index < texts:
            return _text(node, is_html, as_stored=spec.strip_html)
        if is_html and node.element.text and any(child.get("class") for child in node.element):
            # The rest is a date or a badge.
            return node.element.text.strip() or _text(node, is_html)
        # --where can test whether an empty element such as <redirect title="A"/> is present.
        return _text(node, is_html).strip() or " ".join(
            node.element.attrib.values() if index >= first_test else ()
        )

    for row in _rows(source, spec, is_html, names, row_depth):
        values = [
            "\n".join([value(node, index) for node in nodes]) for index, nodes in enumerate(row)
        ]
        check_length(text := fields.join_fields(values[:texts]), source.name)
        yield fields.make_record(text, next(filter(None, row))[0].line, values[texts:], spec)


def _plan(source: Source, spec: Spec, is_html: bool) -> tuple[Spec, list[str], int]:
    """Return the completed `Spec`, the internal names of all fields, and the depth of the rows."""
    sample = _sample(source, spec, is_html)

    def find(name: str) -> list[Node]:
        return [node for node in sample if match(node, name) is not None]

    def resolve(name: str) -> str:
        """An exact tag comes first, then one with a prefix, and then an attribute."""
        outer, dot, last = name.rpartition(".")
        marks = ("", ":", "@") if dot or not is_html else ("",)
        return next(filter(find, (f"{outer}{dot}{mark}{last}" for mark in marks)), name)

    if spec.chat:
        spec = fields.with_chat_fields(
            spec, source, lambda name: find(resolve(name))[1:], _examples(sample)
        )
        source.note(f"{spec.label_field!r} is read as the speaker. --label_field names another.")
    if not spec.fields:
        raise CharRNNError(
            f"Choose the elements of {source.name} with --field, or read its markup with "
            f"--format text. These hold text:\n{fields.list_fields(_examples(sample))}"
        )
    for name in filter(None, [*spec.fields, spec.label_field]):
        if not find(resolve(name)):
            flag = "--field" if name in spec.fields else "--label_field"
            raise fields.missing_field_error(source, name, flag, _examples(sample))
    names = list(map(resolve, [*spec.fields, *fields.other_fields(spec)]))
    texts = find(names[0])
    if not is_html and len(paths := {node.path.shown for node in texts}) > 1:
        source.note(f"these are all read: {describe(sorted(paths))}. To read one, give its path.")
    depths = (_row_depth(texts, find(name)) for name in names[1:])
    return spec, names, min(depths, default=elements.MAX_DEPTH)


def _sample(source: Source, spec: Spec, is_html: bool) -> list[Node]:
    """A saved page may start with megabytes of scripts and images, so its sample is longer."""
    parser, sample = Parser(source, is_html, lambda path: True), []
    max_chars = elements.MAX_ROW_CHARS // 2 if is_html else _SAMPLE_CHARS
    for node in parser.parse(spec):
        sample.append(node)
        if node is parser.ended[-1] and parser.held_chars > max_chars:
            return sample + parser.open[1:]
    return sample


def _examples(sample: list[Node]) -> fields.Examples:
    examples = defaultdict(list)
    for element, path, *_ in sample:
        if _has_own_text(element) and not is_hidden(element.tag if path.is_html else "", {}):
            examples[path.shown].append("".join(element.itertext()))
        for key, text in element.items():
            if " " in text and key not in ("class", "style"):
                examples[f"{element.tag}.{key}"].append(text)
    return examples


# Finding the fields of each row


def _row_depth(texts: list[Node], others: list[Node]) -> int:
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
    source: Source, spec: Spec, is_html: bool, names: list[str], row_depth: int
) -> Iterator[list[list[Node]]]:
    """Yield the nodes of each name, for each match of the first name."""
    texts = len(spec.fields)
    is_lasting = [
        is_html and index >= texts and bool(name == spec.label_field or _LASTING.search(name))
        for index, name in enumerate(names)
    ]
    latest: list[list[Node]] = [[] for _ in names]
    found: list[list[Node]] = [[] for _ in names]
    parser = Parser(source, is_html, lambda path: any(is_inside(path, name) for name in names))
    for node in parser.parse(spec):
        for nodes, name, lasts in zip(found, names, is_lasting, strict=True):
            if match(node, name) is not None and not (is_html and _is_skipped(node, lasts)):
                while nodes and node.element in nodes[-1].ancestors and "@" not in name:
                    nodes.pop()  # An element includes the matches inside it.
                nodes.append(node)
        if len(node.ancestors) > row_depth or is_inside(node.path, names[0]):
            continue
        parser.held_chars = 0
        if not any(found):
            continue
        if found[0]:
            columns = [
                _pair(found[0], nodes, index < texts) for index, nodes in enumerate(found) if index
            ]
            for text, *others in zip(found[0], *columns, strict=True):
                yield [
                    [text],
                    *(own or above for own, above in zip(others, latest[1:], strict=True)),
                ]
        elif any(found[:texts]) and len(node.ancestors) == row_depth:
            yield found  # This row lacks only its first field, as an answer lacks a title.
        latest = [
            (nodes[-1:] or old) if lasts else []
            for nodes, old, lasts in zip(found, latest, is_lasting, strict=True)
        ]
        found = [[] for _ in names]


def _is_skipped(node: Node, is_speaker: bool) -> bool:
    """A browser hides some elements, and the name in a forwarded message is not the speaker's."""
    if any(is_hidden(element.tag, element.attrib) for element in node.ancestors):
        return True
    return is_speaker and any(
        _FORWARDED.search(element.get("class", "")) for element in node.ancestors
    )


def _pair(texts: list[Node], others: list[Node], is_text: bool) -> Iterator[list[Node]]:
    """For each text, yield the nearest of the others. Where the two kinds alternate, a text gets
    the label above it, or the further texts below it."""
    texts_in, others_in = _by_ancestor(texts), _by_ancestor(others)
    for text, following in zip(texts, [*texts[1:], None], strict=True):
        holder = next(filter(others_in.__contains__, (text.element, *text.ancestors[::-1])), None)
        if holder is None:
            yield []
            continue
        group, siblings = others_in[holder], texts_in[holder]

        def count_before(node: Node, group: list[Node] = group) -> int:
            return bisect.bisect(group, node.order, key=lambda other: other.order)

        above = count_before(text)
        if is_text and len(siblings) > 1:
            yield group[above : following and count_before(following)]
        elif count_before(siblings[0]) < count_before(siblings[-1]):
            yield group[max(above - 1, 0) : above]
        else:
            yield group


def _by_ancestor(nodes: list[Node]) -> dict[Element, list[Node]]:
    """For each element, list the least nested of the nodes inside it."""
    groups: dict[Element, list[Node]] = {}
    for node in sorted(nodes, key=lambda node: len(node.ancestors)):
        for holder in (*node.ancestors, node.element):
            group = groups.setdefault(holder, [])
            if not group or len(group[0].ancestors) == len(node.ancestors):
                group.append(node)
    return groups


# The text of an element. The tags are those of XHTML, fb2 and TEI.

_LINES = {"p", "v", "l", "ab", "li", "line", "head", "subtitle", "h1", "h2", "h3", "h4"}
_LINE_BREAKS = {"br", "lb", "empty-line"}
_STANZAS = {"stanza", "lg", "section", "title"}
_GAPS = re.compile(r"[ \0\1\2]*[\0\1\2][ \0\1\2]*")  # XML can't contain these three characters.
_LINE_END, _BREAK, _EMPTY_LINE = "\0", "\1", "\2"
_SHORTCODE = re.compile(r"\[/?(caption|gallery|embed|audio|video)\b[^][]*\]")


def _text(node: Node, is_html: bool, as_stored: bool = False) -> str:
    element = node.element
    if is_html:
        markup = tostring(element, "unicode", method="html")
        start = "<pre>" if any(ancestor.tag == "pre" for ancestor in node.ancestors) else ""
        return "".join(HTMLTextParser().extract([start, markup[: markup.rfind(">") + 1]])).rstrip(
            "\n"
        )
    if len(element):
        return _GAPS.sub(
            _line_breaks, re.sub(r"[ \t\r\n]+", " ", "".join(_pieces(element)))
        ).strip()
    # In feeds and blog exports, these elements hold HTML by definition.
    if not as_stored and (element.tag == "content:encoded" or element.get("type") == "html"):
        return strip_html(_SHORTCODE.sub("", element.text or ""))
    return element.text or ""


def _line_breaks(gap: re.Match[str]) -> str:
    marks = gap[0].replace(" ", "")
    is_empty_line = _EMPTY_LINE in marks or _BREAK in marks[1:]
    return "\n\n" if is_empty_line else "\n"


def _pieces(element: Element, is_inline: bool = False) -> Iterator[str]:
    """In an element without text of its own, each child is a line, unless it is inside a line."""
    tag = element.tag.lower()
    if tag in _LINE_BREAKS or (is_inline and (tag == "note" or element.get("type") == "note")):
        yield _BREAK if tag in _LINE_BREAKS and element.get("break") != "no" else ""
        return
    gap = "" if is_inline and tag not in _LINES and tag != "div" else _LINE_END
    yield gap + (element.text or "")
    has_text = is_inline or tag in _LINES or _has_own_text(element)
    for child in element:
        yield from _pieces(child, has_text)
        yield child.tail or ""
    yield _EMPTY_LINE if gap and tag in _STANZAS else gap


def _has_own_text(element: Element) -> bool:
    texts = itertools.chain([element.text], (child.tail for child in element))
    return any(text and not text.isspace() for text in texts)
