"""The values in the configurations of `triton.autotune`, as far as the source spells them out."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress

from mage_tui.scan.python.name_resolution import dotted
from mage_tui.scan.starter.tiles import names_in
from mage_tui.verdicts import Value

_DEFAULTS: dict[str, Value] = {"num_warps": 4, "num_stages": 3, "num_ctas": 1}
_MOST_VALUES = 64


class _Unknown(Exception):
    pass


def is_autotune(decorator: ast.expr) -> bool:
    return isinstance(decorator, ast.Call) and dotted(decorator.func).endswith("autotune")


def configured(decorator: ast.expr, module: ast.Module) -> dict[str, list[Value]] | None:
    """Each parameter's values, the first configuration's in front. None if any is known only when the program runs."""
    assert isinstance(decorator, ast.Call)
    options = {each.arg: each.value for each in decorator.keywords}
    given = options.get("configs") or next(iter(decorator.args), None)
    if given is None or {"pre_hook", "post_hook"} & options.keys():
        return None
    sources: list[ast.AST] = [given]
    for source in sources:
        used = names_in(source)
        sources += [each for each in module.body if each not in sources and _defines(each, used)]
    nodes = [node for source in sources for node in ast.walk(source)]
    calls = [each for each in nodes if isinstance(each, ast.Call) and dotted(each.func).endswith("Config")]
    variables = dict(pair for node in nodes for pair in _bound(node))
    try:
        configs = [_config(each, variables) for each in sorted(calls, key=lambda each: (each.lineno, each.col_offset))]
        keys = dict.fromkeys(key for each in configs for key in each)
        filled = [{key: [_DEFAULTS[key]] for key in keys if key in _DEFAULTS} | each for each in configs]
        return {
            key: list(dict.fromkeys(value for each in filled for value in each.get(key, ()))) for key in keys
        } or None
    except (_Unknown, RecursionError):
        return None


def _defines(statement: ast.stmt, names: set[str]) -> bool:
    """Or fills, as a loop fills a list."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return statement.name in names
    stored = {each.id for each in ast.walk(statement) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    filled = {
        dotted(each.value)
        for each in ast.walk(statement)
        if isinstance(each, ast.Attribute) and each.attr in ("append", "extend")
    }
    return bool(names & (stored | filled))


def _bound(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """A loop's variable stands for all its values, as a list does."""
    match node:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            yield name, value
        case ast.For(target=target, iter=items) | ast.comprehension(target=target, iter=items):
            if isinstance(target, ast.Name):
                yield target.id, items
            for index, part in enumerate(getattr(target, "elts", ())):
                with suppress(AttributeError, IndexError):
                    if isinstance(items, ast.Call) and dotted(items.func).endswith("product"):
                        yield part.id, items.args[index]
                    else:
                        yield part.id, ast.List([row.elts[index] for row in items.elts])  # type: ignore[attr-defined]


def _config(call: ast.Call, variables: Mapping[str, ast.expr]) -> dict[str, list[Value]]:
    options = {each.arg: each.value for each in call.keywords}
    parameters = options.pop("kwargs", None) or next(iter(call.args), None)
    options |= dict(zip(_DEFAULTS, call.args[1:], strict=False))
    if isinstance(parameters, ast.Dict):
        keys = (getattr(key, "value", None) for key in parameters.keys)
        options = dict(zip(keys, parameters.values, strict=True)) | options
    elif isinstance(parameters, ast.Call) and dotted(parameters.func) == "dict" and not parameters.args:
        options = {each.arg: each.value for each in parameters.keywords} | options
    else:
        raise _Unknown
    if not all(isinstance(key, str) and key.isidentifier() for key in options):
        raise _Unknown
    return {str(key): _values(value, variables) for key, value in options.items()}


def _values(node: ast.expr, variables: Mapping[str, ast.expr]) -> list[Value]:
    found: list[Value] = []
    match node:
        case ast.Constant(value=int() | str() as value):
            found = [value]
        case ast.Name(id=name) if name in variables:
            found = _values(variables[name], variables)
        case ast.List(elts=parts) | ast.Tuple(elts=parts):
            found = [value for part in parts for value in _values(part, variables)]
        case ast.IfExp(body=first, orelse=second):
            found = _values(first, variables) + _values(second, variables)
        case ast.Call(func=ast.Name(id="range"), args=ends):
            with suppress(ValueError, TypeError):
                found = list(range(*map(ast.literal_eval, ends))[: _MOST_VALUES + 1])
        case ast.BinOp(left=ast.Constant(value=2), op=ast.Pow(), right=powers):
            found = [2**each for each in _values(powers, variables) if isinstance(each, int) and 0 <= each < 32]
    if not 0 < len(found) <= _MOST_VALUES:
        raise _Unknown
    return found
