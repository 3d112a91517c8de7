"""A regular expression as a table of states, for the characters of one vocabulary.

Python's own parser reads it, and Python's own matcher says which characters each piece accepts. So
case, accents and `\\w` mean just what they mean to `re.fullmatch`, in any script.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from charrnn.arrays import Ints
from charrnn.errors import CharRNNError

DEAD, START = 0, 1
MOST_STATES = 5000
_MOST_PIECES, _MOST_WORK = 20_000, 2_000_000

_ONE_CHARACTER = {"LITERAL", "NOT_LITERAL", "ANY", "IN"}
_UNSUPPORTED = {
    "ASSERT": "lookahead or lookbehind",
    "ASSERT_NOT": "lookahead or lookbehind",
    "GROUPREF": "backreference",
    "GROUPREF_EXISTS": "conditional group",
    "ATOMIC_GROUP": "atomic group",
    "POSSESSIVE_REPEAT": "possessive repeat",
}

Piece = tuple[Any, Any]  # the parser's: an operator, and what it works on


class Automaton(NamedTuple):
    table: Ints  # [states, kinds]: the next state
    accepts: NDArray[np.bool_]  # [states]
    kind_of: Ints  # [V]: characters of one kind are alike to the expression
    literals: list[str]  # the characters that it names outright


def automaton_of(pattern: str, tokens: Sequence[str]) -> Automaton:
    try:
        with warnings.catch_warnings(action="ignore"):  # of syntax that may change its meaning
            parsed = _parser.parse(pattern)
        graph = _Graph(parsed)
    except (re.error, OverflowError, ValueError, RecursionError) as error:
        raise CharRNNError(f"--pattern is not a regular expression: {error}.") from error

    tests = list(dict.fromkeys(node.reads for node in graph.nodes if node.reads))
    if len(tests) * len(tokens) > 2 * _MOST_WORK:
        raise _too_large()
    kinds: dict[tuple[object, ...], int] = {}
    kind_of, examples = list[int](), list[str]()
    for token in tokens:
        traits = graph.as_neighbour(token), *(bool(test.fullmatch(token)) for test in tests)
        kind_of.append(kinds.setdefault(traits, len(kinds)))
        examples += [token] * (len(kinds) - len(examples))
    table, accepts = _determinise(graph, examples)
    return Automaton(np.array(table), np.array(accepts), np.array(kind_of), list(graph.literals))


@dataclass
class _Node:
    """Leads on to other nodes: by reading a character, where an anchor holds, or freely."""

    onward: list[int] = field(default_factory=list)
    reads: re.Pattern[str] | None = None
    anchor: re.Pattern[str] | None = None


class _Graph:
    """The expression's ways from `first` to node 0, which stands for a match."""

    def __init__(self, parsed: Any) -> None:  # noqa: ANN401 (the parser has no types)
        self.nodes, self.literals = [_Node()], dict[str, None]()
        self._tests: dict[tuple[str, int], re.Pattern[str]] = {}
        self._pieces, self._has_anchors = 0, False
        self.first = self._add_all(parsed, 0, parsed.state.flags)

    def as_neighbour(self, char: str) -> str:
        """A stand-in, to which every anchor responds as to the character itself."""
        if not self._has_anchors or not re.fullmatch(r"[\w\n]", char):
            return " "
        return char if char == "\n" else "a" if char.isascii() else "é"

    def reach(self, starts: Iterable[int], before: str, after: str) -> set[int]:
        """The nodes that come without reading, between two characters; "" is the text's edge."""
        # With a character more, `$` doesn't take a line break for the text's last.
        around, found, pending = before + after + after, set(), list(starts)
        while pending:
            if (at := pending.pop()) not in found:
                found.add(at)
                node = self.nodes[at]
                if not node.reads and (not node.anchor or node.anchor.match(around, len(before))):
                    pending += node.onward
        return found

    def _add_all(self, pieces: Sequence[Piece], then: int, flags: int) -> int:
        """Backwards, since each piece needs the node that follows it. Returns its first node."""
        self._pieces += 1 + len(pieces)
        if self._pieces > 2 * _MOST_PIECES:
            raise _too_large()
        for piece in reversed(list(pieces)):
            then = self._add(piece, then, flags)
        return then

    def _add(self, piece: Piece, then: int, flags: int) -> int:
        operator, operand = str(piece[0]), piece[1]
        if operator == "LITERAL":
            self.literals[chr(operand)] = None
        if operator in _ONE_CHARACTER:
            return self._node(_Node([then], reads=self._test(piece, flags)))
        if operator == "AT":
            self._has_anchors = True
            return self._node(_Node([then], anchor=self._test(piece, flags)))
        if operator == "SUBPATTERN":
            _, on, off, inner = operand
            return self._add_all(inner, then, _compiler._combine_flags(flags, on, off))
        if operator == "BRANCH":
            return self._node(_Node([self._add_all(each, then, flags) for each in operand[1]]))
        if operator in ("MAX_REPEAT", "MIN_REPEAT"):
            least, most, inner = operand
            return self._add_repeat(least, most, inner, then, flags)
        raise CharRNNError(
            f"--pattern can't have a {_UNSUPPORTED.get(operator, 'lookahead')}. It takes "
            "characters, classes, groups, |, repeats, anchors and flags such as (?i)."
        )

    def _add_repeat(self, least: int, most: int, inner: list[Piece], then: int, flags: int) -> int:
        first = then
        if most == _parser.MAXREPEAT:
            first = self._node(loop := _Node([then]))
            loop.onward.append(self._add_all(inner, first, flags))
        else:
            for _ in range(most - least):
                first = self._node(_Node([then, self._add_all(inner, first, flags)]))
        for _ in range(least):
            first = self._add_all(inner, first, flags)
        return first

    def _node(self, node: _Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _test(self, piece: Piece, flags: int) -> re.Pattern[str]:
        if (key := (repr(piece), flags)) not in self._tests:
            self._tests[key] = _compiler.compile(
                _parser.SubPattern(_parser.State(), [piece]), flags
            )
        return self._tests[key]


def _determinise(graph: _Graph, examples: list[str]) -> tuple[list[list[int]], list[bool]]:
    """A state is a set of nodes, with the character before it if an anchor could ask."""
    states = [(frozenset[int](), " "), (frozenset([graph.first]), "")]
    numbers = {state: number for number, state in enumerate(states)}
    neighbours = list(map(graph.as_neighbour, examples))
    table, accepts, work = [], [], 0

    @cache
    def kinds_read(test: re.Pattern[str], after: str) -> list[int]:
        pairs = enumerate(zip(examples, neighbours, strict=True))
        return [kind for kind, (char, like) in pairs if like == after and test.fullmatch(char)]

    for nodes, before in states:  # which grows meanwhile
        targets = defaultdict[int, set[int]](set)
        for after in dict.fromkeys(neighbours):
            for at in graph.reach(nodes, before, after):
                node = graph.nodes[at]
                kinds = kinds_read(node.reads, after) if node.reads else []
                work += 2 + len(kinds)
                for kind in kinds:
                    targets[kind].update(node.onward)
        row = [DEAD] * len(examples)
        for kind, target in targets.items():
            if (state := (frozenset(target), neighbours[kind])) not in numbers:
                numbers[state] = len(states)
                states.append(state)
            row[kind] = numbers[state]
        table.append(row)
        accepts.append(0 in graph.reach(nodes, before, ""))
        if len(states) > MOST_STATES or work > _MOST_WORK:
            raise _too_large()
    return table, accepts


def _too_large() -> CharRNNError:
    return CharRNNError(
        f"--pattern is too large: the limit is some {MOST_STATES:,} states. Use smaller counts in "
        "{}, above all after a * or inside another repeat. For a list of words, see --word_list."
    )
