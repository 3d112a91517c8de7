"""What a Python file says of one name, found without running it."""

import ast
import builtins
import copy
import hashlib

_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef


def defines(tree: ast.Module, name: str) -> bool:
    return any(name in _names_set_by(statement) for statement in _statements(tree))


def source_of(tree: ast.Module, name: str, *, with_calls: bool = True) -> str:
    """The statements that `name` depends on, without their comments, docstrings or layout.

    A call at the top level counts too if it can reach one of them, as `setattr(Model, ...)` does.
    """
    statements, needed, kept = _statements(tree), {name, "*"}, list[ast.stmt]()

    def is_needed(statement: ast.stmt) -> bool:
        if _names_set_by(statement) & needed:
            return True
        return with_calls and _calls(statement) and bool(_reach(statement, statements) & needed)

    while len(found := list(filter(is_needed, statements))) > len(kept):
        kept = found
        nodes = (node for statement in kept for node in ast.walk(statement))
        needed |= {node.id for node in nodes if isinstance(node, ast.Name)}
    imports = [each for each in kept if isinstance(each, ast.Import | ast.ImportFrom)]
    others = [_without_docstrings(each) for each in kept if each not in imports]
    return "\n".join([*sorted(map(ast.unparse, imports)), *map(ast.unparse, others)])


def digest_of(source: str) -> str:
    """A hash of the syntax tree, which is the same in every version of Python. Those lay code out
    differently, and add fields to the tree that are empty for older code."""

    def flatten(value: object) -> object:
        if isinstance(value, list):
            return list(map(flatten, value))
        if isinstance(value, ast.Constant):
            return ascii(value.value)
        if isinstance(value, ast.AST):
            fields = {name: flatten(field) for name, field in ast.iter_fields(value) if field}
            return type(value).__name__, sorted(fields.items())
        return value

    return hashlib.sha256(ascii(flatten(ast.parse(source))).encode()).hexdigest()[:16]


def _calls(statement: ast.stmt) -> bool:
    """Whether it calls something when the file is imported."""
    if isinstance(statement, _DEFINITIONS):
        return False
    if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
        return False
    return any(isinstance(node, ast.Call) for node in ast.walk(statement))


def _reach(statement: ast.stmt, statements: list[ast.stmt]) -> set[str]:
    """The names that it uses, and those that the functions among them use."""
    functions = {node.name: node for node in statements if isinstance(node, ast.FunctionDef)}
    names, pending = set[str](), [statement]
    while pending:
        found = {node.id for node in ast.walk(pending.pop()) if isinstance(node, ast.Name)} - names
        names |= found
        pending += [functions[name] for name in found & functions.keys()]
    return names - set(dir(builtins))


def _statements(tree: ast.Module) -> list[ast.stmt]:
    """Those of the top level, with one for each name that is imported."""
    found: list[ast.stmt] = []
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            found += [ast.Import([alias]) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            module, level = statement.module, statement.level
            found += [ast.ImportFrom(module, [alias], level) for alias in statement.names]
        else:
            found.append(statement)
    return found


def _names_set_by(node: ast.AST) -> set[str]:
    """Also those that it changes a part of, as in `Model.call = ...`."""
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    return {name for child in ast.iter_child_nodes(node) for name in _names_set_by(child)}


def _without_docstrings(statement: ast.stmt) -> ast.stmt:
    statement = copy.deepcopy(statement)
    for node in ast.walk(statement):
        if isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return statement
