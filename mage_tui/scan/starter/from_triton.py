"""A task for a scanned Triton kernel. Source says nothing of shapes, so the inputs are left to fill in."""

import ast
import builtins
import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from mage_tui.scan.python.modules import defaults_of, parse, written
from mage_tui.scan.python.name_resolution import Defined, dotted
from mage_tui.scan.python.python_kernels import PythonKernels
from mage_tui.scan.python.python_launches import Launch
from mage_tui.scan.starter.access import Use, uses_of
from mage_tui.scan.starter.retuning import Retuner, without_unused
from mage_tui.scan.starter.source_copier import Copier
from mage_tui.scan.starter.task_file import TaskFile, call, launch
from mage_tui.scanned import Parameter, ScannedKernel, Starter

_KNOWN = frozenset({"torch", "triton", "tl", *dir(builtins)})
_VARYING = re.compile(r"\.(?:new_)?(?:empty|rand)\w*\(")
_NEW_TENSORS = {
    f"{start}{blank}{end}": f"{start}zeros{end}"
    for blank in ("empty", "zeros")
    for start, end in (("", ""), ("", "_like"), ("new_", ""))
}
_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_KEPT = "The candidate keeps the autotuner, whose configurations are known only when it runs."
_ONE_CONFIGURATION = """\
if DEVICE == "cpu":
    # The autotuner needs a GPU to choose among several.
    {0}.configs = {0}.configs[:1]"""


class _Unknown(Exception):
    pass


def variable_of(node: ast.expr | None) -> str | None:
    """`x`, also for `x.contiguous()`, which has the same shape."""
    match node:
        case ast.Name(id=name) | ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="contiguous")):
            return name
    return None


class SiteValues:
    """What a launch site passes, written in terms of a task's own variables."""

    def __init__(self, site: Launch, variables: Mapping[str, str]) -> None:
        """`variables` has the task's name for each of the site's that it already has. It may grow."""
        self._scope, self._module, self._variables = site.place.scope, site.place.module.scope, variables
        self._line = site.call.lineno if site.call else 0
        changes = (each for each in self._scope.own_nodes() if isinstance(each, ast.AugAssign))
        self._changed = {dotted(each.target) for each in changes}

    def code(self, node: ast.expr) -> str | None:
        """None where it takes anything but those variables, literals, torch and Triton, or differs between runs."""
        code = self._code(node)
        return None if code is None or _VARYING.search(code) else code

    def zeros(self, node: ast.expr) -> str | None:
        """For a tensor that the site makes anew. Zeros, so that what the kernel leaves unwritten is equal too."""
        code = self._code(node)
        match code and parse(code).body[0]:
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr=name) as maker) as made) if name in _NEW_TENSORS:
                maker.attr = _NEW_TENSORS[name]
                if name in ("empty", "zeros") or any(each.arg == "device" for each in made.keywords):
                    others = [each for each in made.keywords if each.arg != "device"]
                    made.keywords = [*others, ast.keyword("device", ast.Name("DEVICE"))]
                return written(made)
        return None

    def _code(self, node: ast.expr) -> str | None:
        try:
            return written(self._inlined(copy.deepcopy(node), self._line, frozenset()))
        except (_Unknown, RecursionError):
            return None

    def _inlined(self, node: ast.AST, line: int, own: frozenset[str]) -> ast.AST:
        if isinstance(node, ast.Name):
            return node if node.id in own else self._named(node.id, line)
        if isinstance(node, ast.Lambda):
            own |= {each.arg for each in node.args.args}
        for name, value in ast.iter_fields(node):
            if isinstance(value, ast.AST):
                setattr(node, name, self._inlined(value, line, own))
            elif isinstance(value, list):
                value[:] = [self._inlined(each, line, own) if isinstance(each, ast.AST) else each for each in value]
        return node

    def _named(self, name: str, line: int) -> ast.AST:
        bindings = self._scope.holding(name, line)
        later = (each.value for each in self._scope.holding(name, self._line) if each not in bindings)
        if name in self._variables and all(isinstance(each, ast.expr) and variable_of(each) == name for each in later):
            return ast.Name(self._variables[name])
        is_parameter = any(each.arg == name for each in self._scope.parameters)
        if name in _KNOWN and not is_parameter and not any(isinstance(each.statement, ast.Assign) for each in bindings):
            return ast.Name(name)
        if is_parameter or name in self._changed:
            raise _Unknown
        match [each.statement for each in bindings or self._module.holding(name)]:
            case [ast.Assign(targets=[ast.Name()], value=value) as statement] if bindings or isinstance(
                value, ast.Constant
            ):
                found = value
            case [ast.Assign(targets=[ast.Tuple(elts=parts)], value=value) as statement] if bindings:
                if not all(isinstance(each, ast.Name) for each in parts):
                    raise _Unknown
                index = list(map(dotted, parts)).index(name)
                found = value.elts[index] if isinstance(value, ast.Tuple) else ast.Subscript(value, ast.Constant(index))
            case [ast.FunctionDef(args=given, body=[ast.Return(value=ast.expr() as value)]) as statement] if bindings:
                found = ast.Lambda(
                    ast.arguments([], [ast.arg(each.arg) for each in given.args], None, [], [], None, []), value
                )
            case _:
                raise _Unknown
        return self._inlined(copy.deepcopy(found), statement.lineno, frozenset())


def triton_task(function: Defined, python: PythonKernels) -> Starter:
    kernel = python.kernels[function]
    task = TaskFile(kernel.name, f"{kernel.file}:{kernel.line} (SHA-256 {kernel.sha256[:12]})")
    copier = Copier(task, python.names)
    launches, uses = python.launches_of.get(function, []), uses_of(function, python.names)
    wrappers = [
        each for each in launches if _is_wrapper(each, kernel, uses) and function.scope.parent is function.module.scope
    ]
    if wrappers and kernel.decorators:
        copier.copy_function(wrappers[0].place, is_kernel=False)
        _call_wrapper(task, wrappers[0])
    else:
        copier.copy_function(function)
        _launch_directly(task, kernel, uses, launches[0] if launches else None)
    copier.finish()
    retuner = Retuner("\n\n\n".join([*task.definitions, task.model("ModelNew")]), kernel.name)
    definitions, start, model = retuner.text().rpartition("class ModelNew(")
    code = f"{without_unused(definitions, model)}\n\n\n{start}{model}"
    if tuners := [index for index, each in enumerate(kernel.decorators) if each.endswith("autotune")]:
        tuner = kernel.name + ".fn" * tuners[0]
        task.definitions.append(_ONE_CONFIGURATION.format(tuner))
        code += f"\n\n\n{task.definitions[-1]}" * retuner.keeps_autotuner
    return task.finished(
        sorted(copier.files), task.candidate(code, retuner.tuning, [_KEPT] * (bool(tuners) and retuner.keeps_autotuner))
    )


def _is_wrapper(site: Launch, kernel: ScannedKernel, uses: dict[str, set[Use]]) -> bool:
    """A plain function that takes the inputs, launches and returns the result. It knows the grid and the outputs."""
    node, scope = site.place.scope.node, site.place.scope
    if not isinstance(node, ast.FunctionDef) or scope.parent is not site.place.module.scope or not site.site.certain:
        return False
    own = {each.arg for each in scope.parameters}
    passed = _passed(site, kernel)
    inputs = [dotted(value) for name, value in passed.items() if "read" in uses.get(name, ())]
    outputs = [dotted(value) for name, value in passed.items() if "written" in uses.get(name, ())]
    returns = any(isinstance(each, ast.Return) and each.value for each in scope.own_nodes())
    is_plain = not (node.decorator_list or node.args.vararg or node.args.kwarg or "ctx" in own)
    return is_plain and returns and bool(own and inputs) and own.isdisjoint(outputs)


def _call_wrapper(task: TaskFile, site: Launch) -> None:
    node = site.place.scope.node
    assert isinstance(node, ast.FunctionDef)
    arguments = []
    for each in (each for each, default in defaults_of(node).items() if default is None):
        name, kind = task.local(each.arg, hiding=[node.name]), each.annotation and written(each.annotation)
        task.inputs[name] = task.fill_in(f"{each.arg}: an argument of {node.name}{f', of type {kind}' if kind else ''}")
        arguments.append(f"{each.arg}={name}" if each in node.args.kwonlyargs else name)
    task.body.append(call(f"return {node.name}", arguments))
    task.assumptions.append(f"{node.name}, which launches the kernel at {site.site.file}:{site.site.line}, is the op.")


def _launch_directly(task: TaskFile, kernel: ScannedKernel, uses: dict[str, set[Use]], site: Launch | None) -> None:
    passed = _passed(site, kernel) if site else {}
    is_whole = bool(site and site.call) and not any(
        each.startswith("*") for each in (site and site.site.arguments) or ()
    )
    is_tuned = any(not each.endswith("jit") for each in kernel.decorators)
    supplied = _keys_of_dictionaries(task) if is_tuned else set()
    arguments, outputs = {}, []
    variables: dict[str, str] = {}
    values = SiteValues(site, variables) if site else None

    def in_order() -> Iterator[Parameter]:
        """The inputs come first, since the outputs and then the other values are computed from them."""
        by_use = {each: uses.get(str(each.name), set()) for each in kernel.parameters}
        yield from (each for each, use in by_use.items() if use - {"written"})
        scalars = [each for each, use in by_use.items() if not use]
        named = {each: value for each in scalars if isinstance(value := passed.get(str(each.name)), ast.Name)}
        own = {each.arg for each in site.place.scope.parameters} if site else set()
        yield from (given := [each for each, value in named.items() if value.id in own])
        yield from (each for each, use in by_use.items() if use == {"written"})
        yield from (each for each in scalars if each not in given)

    for parameter in in_order():
        name = str(parameter.name)
        value, use = passed.get(name), uses.get(name, set())
        if value is None and ((is_whole and is_tuned) or name in supplied or parameter.default is not None):
            continue
        if value is not None and _is_literal(value):
            arguments[name] = written(value)
            continue
        local = arguments[name] = task.local(name, hiding=[kernel.name])
        hint = f"; {site.site.file}:{site.site.line} passes {written(value)}" if site and value else ""
        if use == {"written"}:
            made = values.zeros(value) if values and value else None
            made = made or task.fill_in(f"{name}: a new tensor of zeros, for the kernel to write{hint}")
            task.body.append(f"{local} = {made}")
        elif use:
            kind = "tensor descriptor" if "descriptor" in use else "tensor"
            task.inputs[local] = task.fill_in(f"{name}: a {kind} that the kernel reads{hint}")
            task.body += [f"{local} = {local}.clone()"] * ("written" in use and "descriptor" not in use)
        elif code := values and value and values.code(value):
            task.body.append(f"{local} = {code}")
        else:
            kind = "a constant" if parameter.is_constant else "a value"
            task.inputs[local] = task.fill_in(f"{name}: {kind}{hint}")
        if variable := variable_of(value):
            variables.setdefault(variable, local)
        outputs += [f"{local}.base" if "descriptor" in use else local] * ("written" in use)
    order = [str(each.name) for each in kernel.parameters]
    arguments = {name: arguments[name] for name in order if name in arguments}
    outputs.sort(key=lambda each: list(arguments.values()).index(each.removesuffix(".base")))
    for name in (each for each in _OPTIONS if each in passed and each not in arguments):
        if code := values and values.code(passed[name]):
            arguments[name] = code
    launch(task, kernel.name, _grid(task, site, values), arguments, outputs)


def _grid(task: TaskFile, site: Launch | None, values: SiteValues | None) -> str:
    if site is None or values is None or site.site.grid is None:
        return task.fill_in("the grid")
    text = site.site.grid
    with suppress(SyntaxError):
        if isinstance(statement := parse(text).body[0], ast.Expr) and (code := values.code(statement.value)):
            return code
    if bindings := site.place.scope.holding(text, site.site.line):
        value = bindings[-1].value
        text = written(value) if len(bindings) == 1 and isinstance(value, ast.expr) else text
    return task.fill_in(f"the grid; {site.site.file}:{site.site.line} has {text}")


def _passed(site: Launch, kernel: ScannedKernel) -> dict[str, ast.expr]:
    found: dict[str, ast.expr] = {}
    if site.call:
        for parameter, value in zip(kernel.parameters, site.call.args, strict=False):
            if isinstance(value, ast.Starred):
                break
            found[str(parameter.name)] = value
        found |= {each.arg: each.value for each in site.call.keywords if each.arg}
    return found


def _is_literal(node: ast.expr) -> bool:
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        return False
    return True


def _keys_of_dictionaries(task: TaskFile) -> set[object]:
    """The parameters that `autotune` and `heuristics` supply are among these."""
    nodes = (node for text in task.definitions for node in ast.walk(parse(text)) if isinstance(node, ast.Dict))
    return {key.value for node in nodes for key in node.keys if isinstance(key, ast.Constant)}
