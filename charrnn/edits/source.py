"""What a Python file says of one name, found without running it."""

import ast
import copy

_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef


def defines(tree: ast.Module, name: str) -> bool:
    return any(name in _names_set_by(statement) for statement in _statements(tree))


def source_of(tree: ast.Module, name: str) -> str:
    """The statements that `name` depends on, without their comments, docstrings or layout."""
    statements, needed, kept = _statements(tree), {name, "*"}, list[ast.stmt]()
    while len(found := [each for each in statements if _names_set_by(each) & needed]) > len(kept):
        kept = found
        nodes = (node for statement in kept for node in ast.walk(statement))
        needed |= {node.id for node in nodes if isinstance(node, ast.Name)}
    imports = [each for each in kept if isinstance(each, ast.Import | ast.ImportFrom)]
    others = [_without_docstrings(each) for each in kept if each not in imports]
    return "\n".join([*sorted(map(ast.unparse, imports)), *map(ast.unparse, others)])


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
