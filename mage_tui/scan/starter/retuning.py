"""Rewrites copied source so that a Triton kernel's launch takes its block sizes and options from constants.

Their values come from the configurations of `triton.autotune`, as far as the source spells them out.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from mage_tui.scan.python.modules import defaults_of, parse, written
from mage_tui.scan.python.name_resolution import dotted
from mage_tui.scan.starter.task_file import call
from mage_tui.scan.starter.tuning_space import OPTIONS, Tiles, Tuning, names_in
from mage_tui.verdicts import Value

_DEFAULTS: dict[str, Value] = {"num_warps": 4, "num_stages": 3, "num_ctas": 1}
_MOST_VALUES = 64


class Retuner:
    def __init__(self, source: str, kernel: str) -> None:
        """`source` is a module with the kernel and what launches it."""
        self._lines, self._tree = source.encode().split(b"\n"), parse(source)
        self._edits: dict[ast.stmt | ast.expr, str] = {}
        self.keeps_autotuner = True
        self.tuning = Tuning(defined_outside(self._tree, kernel))
        functions = [each for each in ast.walk(self._tree) if isinstance(each, ast.FunctionDef)]
        found = next((each for each in functions if each.name == kernel), None)
        launches = [
            (host, node)
            for host in functions
            for node in ast.walk(host)
            if isinstance(node, ast.Call)
            and isinstance(node.func, ast.Subscript)
            and kernel in names_in(node.func.value)
        ]
        if found is None or not launches:
            return
        self._kernel, self._tiles = found, Tiles(found)
        self._parameters = [each.arg for each in found.args.args]
        if tuner := next(filter(is_autotune, found.decorator_list), None):
            self._replace_autotuner(tuner, [each for _, each in launches])
        else:
            self.keeps_autotuner = False
            self._lift_constants(*launches[0])
            self.tuning.restrict(self._tiles)

    def text(self) -> str:
        lines = self._lines.copy()
        for node in sorted(self._edits, key=lambda each: (each.lineno, each.col_offset), reverse=True):
            first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
            before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
            indent = " " * (len(before) - len(before.lstrip()))
            new = before + self._edits[node].replace("\n", f"\n{indent}").encode() + after
            lines[first : last + 1] = [new] if self._edits[node] else []
        return b"\n".join(lines).decode()

    def _replace_autotuner(self, tuner: ast.expr, launches: list[ast.Call]) -> None:
        values = configured(tuner, self._tree)
        uses = [each for each in ast.walk(self._tree) if isinstance(each, ast.Name) and each.id == self._kernel.name]
        if values is None or len(uses) > len(launches):
            return
        self._edits[tuner], self.keeps_autotuner = "", False
        given = {name: self.tuning.add(name, each[0], each) for name, each in values.items()}
        for launch in launches:
            self._rewrite(launch, given)
        self.tuning.restrict(self._tiles)

    def _lift_constants(self, host: ast.FunctionDef, launch: ast.Call) -> None:
        assert isinstance(launch.func, ast.Subscript)
        tiles, passed = self._tiles, {str(each.arg): each.value for each in launch.keywords}
        is_open = "None" in passed or any(isinstance(each, ast.Starred) for each in launch.args)
        passed |= {} if is_open else dict(zip(self._parameters, launch.args, strict=False))
        defaults = {} if is_open else _defaults(self._kernel)
        grid, given = list(self._behind(launch.func.slice, host)), {}
        for name in (each for each in self._parameters if each in tiles.movable or each in tiles.swizzles):
            argument = passed.get(name) or defaults.get(name)
            literal, statement = self._literal(argument, host)
            if literal is None or len(values := tiles.values(name, size := _number(literal))) < 2:
                continue
            in_grid = self._divisors(grid, size) if argument is literal else []
            words = {getattr(node, "id", None) or getattr(node, "value", None) for node in grid}
            is_followed = bool({name, dotted(argument or literal)} & words)
            if name in tiles.movable and tiles.movable[name].axes and not is_followed:
                others = [self._literal(each, host)[0] for key, each in passed.items() if key in tiles.movable]
                if len(in_grid) != 1 or sum(bool(each and _number(each) == size) for each in others) > 1:
                    continue
            else:
                in_grid = []
            own = dotted(argument or literal)
            if own in self.tuning.constants:
                self.tuning.names[name] = own
            elif statement and (statement in self._tree.body or own == name.upper()):
                self._edits[statement] = ""
                self.tuning.add(name, size, values, own)
            elif argument is literal:
                given[name] = self.tuning.add(name, size, values)
                for divisor in in_grid:
                    self._set(divisor, given[name], launch)
            elif literal not in self._edits:
                self._edits[literal] = self.tuning.add(name, size, values)
        for option in (each for each in OPTIONS if each not in self._parameters and (each in passed or not is_open)):
            literal, _ = self._literal(passed.get(option), host)
            if constant := self.tuning.add_option(option, _number(literal) if literal else None, tiles):
                given[option] = constant
        self._rewrite(launch, given)

    def _set(self, literal: ast.Constant, constant: str, launch: ast.Call) -> None:
        """One inside the launch is changed in the tree, since the launch is written anew as a whole."""
        if literal not in ast.walk(launch):
            self._edits[literal] = constant
            return
        for node in ast.walk(launch):
            if isinstance(node, ast.Call) and literal in node.args:
                node.args[node.args.index(literal)] = ast.Name(constant)

    def _rewrite(self, launch: ast.Call, given: dict[str, str]) -> None:
        given, arguments = given.copy(), [written(each) for each in launch.args]
        for index, (name, each) in enumerate(zip(self._parameters, launch.args, strict=False)):
            if isinstance(each, ast.Starred):
                break
            arguments[index] = given.pop(name, arguments[index])
        arguments += [
            f"{each.arg}={given.pop(each.arg)}" if each.arg in given else written(each) for each in launch.keywords
        ]
        self._edits[launch] = call(written(launch.func), arguments + [f"{name}={code}" for name, code in given.items()])

    def _literal(self, node: ast.expr | None, host: ast.FunctionDef) -> tuple[ast.Constant | None, ast.stmt | None]:
        """The positive integer that it surely is, and the statement that gives it its name."""
        statement = None
        if isinstance(node, ast.Name):
            name, own = node.id, {each.arg for each in ast.walk(host.args) if isinstance(each, ast.arg)}
            stores = [each for each in ast.walk(host) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]
            count = sum(each.id == name for each in stores) + (name in own)
            block = host.body if count else self._tree.body
            assigned = [each for each in block if isinstance(each, ast.Assign) and written(each.targets[0]) == name]
            if count <= 1 and len(assigned) == 1:
                statement, node = assigned[0], assigned[0].value
                # Such a statement is taken out by its lines, so they must hold nothing else.
                if sum(each.lineno == statement.lineno for each in block) > 1 or len(statement.targets) > 1:
                    statement = None
            else:
                node = _defaults(host).get(name) if count == 1 else None
        if isinstance(node, ast.Constant) and type(node.value) is int and node.value > 0:
            return node, statement
        return None, None

    def _behind(self, start: ast.expr, host: ast.FunctionDef) -> Iterator[ast.AST]:
        """All that the function computes it from."""
        sources: list[ast.AST] = [start]
        for source in sources:
            yield from ast.walk(source)
            used = names_in(source)
            for node in ast.walk(host):
                if isinstance(node, ast.Assign) and used & names_in(node.targets[0]) and node.value not in sources:
                    sources.append(node.value)
                elif isinstance(node, ast.FunctionDef) and node.name in used and node not in sources:
                    sources.append(node)

    def _divisors(self, grid: list[ast.AST], size: int) -> list[ast.Constant]:
        """Only in `cdiv`: after `(n + 1023) // 1024`, the other number would have to change too."""
        calls = (each for each in grid if isinstance(each, ast.Call) and dotted(each.func).endswith("cdiv"))
        return [
            last for each in calls for last in each.args[1:] if isinstance(last, ast.Constant) and last.value == size
        ]


def without_unused(definitions: str, rest: str) -> str:
    """Such as the configurations of an autotuner that was taken out."""
    lines = definitions.split("\n")
    for statement in reversed(parse(definitions).body):
        name = written(statement.targets[0]) if isinstance(statement, ast.Assign) else getattr(statement, "name", "")
        first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
        left = lines[: first - 1] + lines[statement.end_lineno :]
        if name.isidentifier() and not statement.col_offset and not re.search(rf"\b{name}\b", "\n".join([*left, rest])):
            lines = left
    return re.sub(r"\n{4,}", "\n\n\n", "\n".join(lines)).strip("\n")


def defined_outside(tree: ast.Module, kernel: str) -> set[str]:
    """The kernel's own parameters may share a constant's name, as they hide it."""
    nodes = [node for each in tree.body if getattr(each, "name", None) != kernel for node in ast.walk(each)]
    stored = {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    hosts = [each for each in nodes if isinstance(each, ast.FunctionDef) and not each.decorator_list]
    return stored | {each.arg for host in hosts for each in ast.walk(host.args) if isinstance(each, ast.arg)}


def _defaults(function: ast.FunctionDef) -> dict[str, ast.expr]:
    return {each.arg: value for each, value in defaults_of(function).items() if value}


def _number(literal: ast.Constant) -> int:
    assert isinstance(literal.value, int)
    return literal.value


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
