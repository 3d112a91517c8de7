"""Compiling a regular expression into a deterministic finite automaton (DFA) over a vocabulary.

Python's own parser reads the expression, and Python's own matcher decides which characters each
item accepts. So case, accents and `\\w` mean exactly what they mean to `re.fullmatch`.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from charrnn.arrays import Ints
from charrnn.errors import CharRNNError

DEAD, START = 0, 1
_MAX_STATES, _MAX_ITEMS, _MAX_CHAR_TESTS, _MAX_WORK = 5000, 40_000, 4_000_000, 2_000_000

_SINGLE_CHAR_OPERATORS = {"LITERAL", "NOT_LITERAL", "ANY", "IN"}
_UNSUPPORTED = {
    "ASSERT": "lookahead or lookbehind",
    "ASSERT_NOT": "lookahead or lookbehind",
    "GROUPREF": "backreferences",
    "GROUPREF_EXISTS": "conditional groups",
    "ATOMIC_GROUP": "atomic groups",
    "POSSESSIVE_REPEAT": "possessive repeats",
}

Item = tuple[Any, Any]  # This is a node of Python's parse tree: an operator and its operand.


class DFA(NamedTuple):
    table: Ints  # [states, classes]. Each entry is the next state.
    accepts: NDArray[np.bool_]  # [states]
    class_of: Ints  # [V]. The expression treats all characters of one class in the same way.
    literals: list[str]  # These characters appear literally in the expression.


class _TooLargeError(Exception):
    pass


def compile_dfa(regex: str, tokens: Sequence[str], flag: str = "--pattern") -> DFA:
    try:
        return _to_dfa(_NFA(regex), tokens)
    except (re.error, OverflowError, ValueError, RecursionError) as error:
        raise CharRNNError(f"{flag} is not a regular expression: {error}.") from error
    except _TooLargeError:
        advice = "Cut it into shorter parts."
        if flag == "--pattern":
            advice = (
                "Use smaller counts in {}, especially after a * or inside another repeat. For a "
                "list of words, use --word_list."
            )
        message = f"{flag} is too large: the limit is about {_MAX_STATES:,} states. {advice}"
        raise CharRNNError(message) from None


def _to_dfa(nfa: "_NFA", tokens: Sequence[str]) -> DFA:
    tests = list(dict.fromkeys(node.char_test for node in nfa.nodes if node.char_test))
    if len(tests) * len(tokens) > _MAX_CHAR_TESTS:
        raise _TooLargeError
    classes: dict[tuple[object, ...], int] = {}
    class_of, examples = list[int](), list[str]()
    for token in tokens:
        signature = nfa.anchor_context(token), *(bool(test.fullmatch(token)) for test in tests)
        if signature not in classes:
            classes[signature] = len(examples)
            examples.append(token)
        class_of.append(classes[signature])
    table, accepts = _subset_construction(nfa, examples)
    return DFA(np.array(table), np.array(accepts), np.array(class_of), list(nfa.literals))


class _RegexInternals(NamedTuple):
    parse: Callable[[str], Any]
    compile_item: Callable[[Item, int], re.Pattern[str]]
    combine_flags: Callable[[int, int, int], int]
    unbounded: int  # This is the maximum count of * and +.


def _regex_internals() -> _RegexInternals:
    """Return the private parts of `re` that we use, after checking them on a small example."""
    try:
        from re import _compiler, _parser  # type: ignore[attr-defined]

        def compile_item(item: Item, flags: int) -> re.Pattern[str]:
            return _compiler.compile(_parser.SubPattern(_parser.State(), [item]), flags)

        parsed = _parser.parse("a*")
        [(operator, (_, unbounded, [item]))] = parsed
        flags = _compiler._combine_flags(parsed.state.flags, re.IGNORECASE, 0)
        if str(operator) != "MAX_REPEAT" or not compile_item(item, flags).fullmatch("A"):
            raise ValueError("the parse tree has changed")
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise CharRNNError(
            "--pattern relies on private parts of the re module that are different in this version "
            f"of Python ({error}). Use Python 3.11, or remove --pattern."
        ) from error
    return _RegexInternals(_parser.parse, compile_item, _compiler._combine_flags, unbounded)


@dataclass
class _Node:
    """A node leads to its successors by reading a character, by passing an anchor, or freely."""

    successors: list[int] = field(default_factory=list)
    char_test: re.Pattern[str] | None = None
    anchor: re.Pattern[str] | None = None


class _NFA:
    """A nondeterministic automaton. A match is a path from the node `first` to node 0."""

    def __init__(self, regex: str) -> None:
        self.nodes = [_Node()]
        self.literals: dict[str, None] = {}  # The dictionary serves as an ordered set.
        self._re = _regex_internals()
        self._compiled: dict[tuple[str, int], re.Pattern[str]] = {}
        self._num_items, self._has_anchors = 0, False
        # Python warns about syntax whose meaning may change in a later version.
        with warnings.catch_warnings(action="ignore"):
            parsed = self._re.parse(regex)
        self.first = self._add_sequence(parsed, 0, parsed.state.flags)

    def anchor_context(self, char: str) -> str:
        """Return a representative character that every anchor treats in the same way as `char`."""
        if not self._has_anchors or not re.fullmatch(r"[\w\n]", char):
            return " "
        if char == "\n":
            return char
        return "a" if char.isascii() else "é"

    def epsilon_closure(self, starts: Iterable[int], before: str, after: str) -> set[int]:
        """Return the nodes that are reachable between two characters, without reading either.

        An empty `before` or `after` stands for the start or the end of the text.
        """
        context = before + after
        closure, pending = set(), list(starts)
        while pending:
            index = pending.pop()
            if index in closure:
                continue
            closure.add(index)
            node = self.nodes[index]
            if not node.char_test and (not node.anchor or node.anchor.match(context, len(before))):
                pending += node.successors
        return closure

    def _add_sequence(self, items: Sequence[Item], target: int, flags: int) -> int:
        """Add nodes that match `items` and lead to `target`, and return the first of them."""
        self._num_items += 1 + len(items)
        if self._num_items > _MAX_ITEMS:
            raise _TooLargeError
        for item in reversed(list(items)):  # Each item needs the node that follows it.
            target = self._add_item(item, target, flags)
        return target

    def _add_item(self, item: Item, target: int, flags: int) -> int:
        operator, operand = str(item[0]), item[1]
        if operator == "LITERAL":
            self.literals[chr(operand)] = None
        if operator in _SINGLE_CHAR_OPERATORS:
            return self._add_node(_Node([target], char_test=self._compile(item, flags)))
        if operator == "AT":
            self._has_anchors = True
            return self._add_node(_Node([target], anchor=self._compile(item, flags)))
        if operator == "SUBPATTERN":
            _, added, removed, body = operand
            return self._add_sequence(body, target, self._re.combine_flags(flags, added, removed))
        if operator == "BRANCH":
            branches = [self._add_sequence(branch, target, flags) for branch in operand[1]]
            return self._add_node(_Node(branches))
        if operator in ("MAX_REPEAT", "MIN_REPEAT"):
            return self._add_repeat(operand, target, flags)
        raise CharRNNError(
            f"--pattern does not support {_UNSUPPORTED.get(operator, 'lookahead')}. Use only "
            "characters, classes, groups, |, repeats, anchors and flags such as (?i)."
        )

    def _add_repeat(self, operand: tuple[int, int, list[Item]], target: int, flags: int) -> int:
        min_count, max_count, body = operand
        first = target
        if max_count == self._re.unbounded:
            first = self._add_node(_Node([target]))
            self.nodes[first].successors.append(self._add_sequence(body, first, flags))
        else:
            for _ in range(max_count - min_count):
                first = self._add_node(_Node([target, self._add_sequence(body, first, flags)]))
        for _ in range(min_count):
            first = self._add_sequence(body, first, flags)
        return first

    def _add_node(self, node: _Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _compile(self, item: Item, flags: int) -> re.Pattern[str]:
        key = repr(item), flags
        if key not in self._compiled:
            self._compiled[key] = self._re.compile_item(item, flags)
        return self._compiled[key]


def _subset_construction(nfa: _NFA, examples: list[str]) -> tuple[list[list[int]], list[bool]]:
    """Build the DFA, given one example character of each class.

    A state is a set of NFA nodes, with the previous character if an anchor may depend on it.
    """
    states = [(frozenset[int](), " "), (frozenset([nfa.first]), "")]  # These are DEAD and START.
    state_ids = {state: index for index, state in enumerate(states)}
    contexts = list(map(nfa.anchor_context, examples))
    table, accepts, work = [], [], 0

    @cache
    def matching_classes(test: re.Pattern[str], context: str) -> list[int]:
        indices = range(len(examples))
        return [i for i in indices if contexts[i] == context and test.fullmatch(examples[i])]

    for nodes, before in states:  # The list grows during the loop.
        targets = defaultdict[int, set[int]](set)
        for after in dict.fromkeys(contexts):
            for index in nfa.epsilon_closure(nodes, before, after + after):  # It is not the last.
                node = nfa.nodes[index]
                classes = matching_classes(node.char_test, after) if node.char_test else []
                work += 2 + len(classes)
                for char_class in classes:
                    targets[char_class].update(node.successors)
        # `$` also matches before a line break, if the text ends right after that.
        for index in nfa.epsilon_closure(nodes, before, "\n") if "\n" in contexts else ():
            node = nfa.nodes[index]
            if node.char_test and 0 in nfa.epsilon_closure(node.successors, "\n", ""):
                for char_class in matching_classes(node.char_test, "\n"):
                    targets[char_class].add(0)
        row = [DEAD] * len(examples)
        for char_class, target in targets.items():
            state = frozenset(target), contexts[char_class]
            if state not in state_ids:
                state_ids[state] = len(states)
                states.append(state)
            row[char_class] = state_ids[state]
        table.append(row)
        accepts.append(0 in nfa.epsilon_closure(nodes, before, ""))
        if len(states) > _MAX_STATES or work > _MAX_WORK:
            raise _TooLargeError
    return table, accepts
