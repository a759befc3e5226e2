"""The kernels that a project has in Python, and what its Python says of CUDA kernels."""

import ast
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator

from mage_tui.scan.features import Reach
from mage_tui.scan.python.compilers import CUTE, HELION, LIBRARY_SIGN, TRITON, Compiler
from mage_tui.scan.python.jitted import Jitted, read_jitted
from mage_tui.scan.python.modules import (
    FunctionNode,
    Module,
    Modules,
    defaults_of,
    parse,
    scope_of,
    written,
    written_if_any,
)
from mage_tui.scan.python.name_resolution import CONSTANT, LOADING, Defined, Names
from mage_tui.scan.python.python_launches import Launch, launches_in
from mage_tui.scan.source_files import Embedded, Files, lines_of_string
from mage_tui.scanned import Parameter, ScannedKernel

_SIGNS = ("__global__", "__device__", "<<<", "LaunchKernel")
_GRID = re.compile(r"\[[\w.]*grid|\.run\((?=(?s:.{0,4000}?)\b(?:grid|stream)=)")
# What is not a link in a docstring.
_INDEXED_CALL = re.compile(r"\]\((?!https?:|#)")
# A module of the project may pass the library on, so that this one never names it.
_DECORATED = re.compile(r"^[ \t]*@[\w.]*(?:kernel|jit|prim_func)\b", re.MULTILINE)
NATIVE_SIGN = re.compile(r"__global__|__device__|<<<|(?:cuda|hip)Launch\w*Kernel|#\s*define")
DECORATOR = r"@(?:(?P<triton>triton|gluon)\.jit|(?:cute|ct|helion)\.kernel|cuda\.jit|T\.prim_func)\b"
PYTHON_SIGN = re.compile(rf"^\s*{DECORATOR}", re.MULTILINE)


class PythonKernels:
    def __init__(self, files: Files) -> None:
        self.names = Names(Modules(files))
        self.jitted = Jitted(self.names)
        self.native_strings: list[Embedded] = []
        self._files = files
        wanted = (file for file in self.names.modules.scanned if _is_worth_parsing(file.text))
        modules = list(filter(None, map(self.names.modules.of, wanted)))
        modules += [inner for module in modules for inner in self._modules_in_strings(module)]
        jitted = {each: self.jitted.compiler_of(each) for module in modules for each in self.jitted.within(module)}
        functions = {each: how for each, how in jitted.items() if how and each.module.file.is_scanned}
        others = [each for each, compiler in functions.items() if compiler is not TRITON]
        modules = list(dict.fromkeys([*modules, *self._modules_that_name(others)]))
        self.launches = [
            launch for each in modules for launch in launches_in(each, self.names, self.jitted, has_others=bool(others))
        ]
        self.launches_of: dict[object, list[Launch]] = defaultdict(list)
        for launch in self.launches:
            for kernel in launch.kernels:
                self.launches_of[kernel].append(launch)
        self._reach = Reach(lambda function: read_jitted(function, self.names, self.jitted))
        used = {
            each
            for user, compiler in functions.items()
            if compiler.has_helpers or compiler is HELION
            for call in read_jitted(user, self.names, self.jitted)[1]
            for each in call.targets
            if each != user
        }
        helpers = {
            each
            for each, compiler in functions.items()
            if compiler.has_helpers and each not in self.launches_of
            if each in used or each in self.jitted.device_functions or _is_helper(each)
        }
        self.helper_counts = Counter(functions[each].language for each in helpers)
        self.kernels = {each: self._described(each, how) for each, how in functions.items() if each not in helpers}

    def _modules_that_name(self, kernels: list[Defined]) -> Iterator[Module]:
        """A launch may be a plain call, whose only sign is the name of the kernel or of what holds it."""
        wanted = {each.scope.names[0] for each in kernels}
        for file in self.names.modules.scanned if wanted else ():
            if not wanted.isdisjoint(re.findall(r"\w+", file.text)) and (module := self.names.modules.of(file)):
                yield module

    def _modules_in_strings(self, module: Module) -> Iterator[Module]:
        if not NATIVE_SIGN.search(module.text) and not re.search(DECORATOR, module.text):
            return
        for node, string in source_strings(module):
            if not (sign := PYTHON_SIGN.search(string.text)):
                self.native_strings.append(string)
                continue
            text = textwrap.dedent(string.text)
            try:
                inner = Module(module.file, text, scope_of(parse(text)), string.file_lines)
            except (SyntaxError, RecursionError):
                line = string.file_lines[string.text.count("\n", 0, sign.end())]
                what = "Triton source" if sign["triton"] else "a kernel's source"
                self._files.skip(module.file.path, f"{what} in a string that is not whole Python", line)
                continue
            self.names.strings[node] = inner
            yield inner

    def _described(self, function: Defined, compiler: Compiler) -> ScannedKernel:
        module, node = function.module, function.scope.node
        assert isinstance(node, FunctionNode)
        first = module.file_line(min(each.lineno for each in (node, *node.decorator_list)))
        last = module.file_line(node.end_lineno or node.lineno)
        parameters = _parameters_of(function, self.names)
        if compiler is CUTE and parameters and parameters[0].name == "self":
            parameters = parameters[1:]
        return ScannedKernel(
            name=node.name,
            full_name=".".join(function.scope.names),
            language=compiler.language,
            file=module.file.name,
            line=module.file_line(node.lineno),
            first_line=first,
            last_line=last,
            signature=f"{node.name}({written(node.args)})",
            parameters=parameters,
            sha256=module.file.hash_of(first, last),
            decorators=tuple(
                written(each.func if isinstance(each, ast.Call) else each) for each in node.decorator_list
            ),
            in_string=module.file_lines is not None,
            launches=tuple(launch.site for launch in self.launches_of.get(function, ())),
            features=self._reach.features_of(function),
        )


def _is_worth_parsing(text: str) -> bool:
    """Parsing takes most of a scan's time, so other files are parsed only when an import leads to them."""
    has_jit = "jit" in text and ("triton" in text or "gluon" in text or "tl." in text)
    has_launch = _INDEXED_CALL.search(text) or _GRID.search(text) or LOADING.search(text)
    has_other = LIBRARY_SIGN.search(text) or _DECORATED.search(text)
    return bool(has_jit or has_launch or has_other) or any(sign in text for sign in _SIGNS)


def _parameters_of(function: Defined, names: Names) -> tuple[Parameter, ...]:
    assert isinstance(function.scope.node, FunctionNode)
    around, found = function.scope.parent or function.scope, []
    for each, default in defaults_of(function.scope.node).items():
        annotation = written_if_any(each.annotation)
        meanings = names.externals(each.annotation, function.module, around) if each.annotation else []
        is_constant = any(map(CONSTANT.search, [annotation or "", *meanings]))
        found.append(Parameter(each.arg, annotation, written_if_any(default), is_constant))
    return tuple(found)


def _is_helper(function: Defined) -> bool:
    """A kernel returns nothing, and takes no `self`."""
    is_method = [each.arg for each in function.scope.parameters[:1]] == ["self"]
    returns = (node.value for node in function.scope.own_nodes() if isinstance(node, ast.Return))
    return is_method or any(value and written(value) != "None" for value in returns)


def source_strings(module: Module) -> Iterator[tuple[ast.expr, Embedded]]:
    """Docstrings are left out. What is put into a string when the program runs becomes `{its_name}`."""
    waiting: list[ast.AST] = [module.scope.node]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue
        parts = _summands(node)
        if not isinstance(node, ast.expr) or not any(map(_is_string, parts)):
            waiting += reversed(parts if len(parts) > 1 else list(ast.iter_child_nodes(node)))
            continue
        waiting += (part for part in parts if not _is_string(part))
        text = "".join(map(_text, parts))
        if NATIVE_SIGN.search(text) or PYTHON_SIGN.search(text):
            lines = lines_of_string(module.file, node.lineno, node.end_lineno or node.lineno, text)
            yield node, Embedded(module.file, text, lines)


def _summands(node: ast.AST) -> list[ast.AST]:
    later: list[ast.AST] = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        later.append(node.right)
        node = node.left
    return [node, *reversed(later)]


def _is_string(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str | bytes))


def _text(node: ast.AST) -> str:
    match node:
        case ast.Constant(value=str() as text):
            return text
        case ast.Constant(value=bytes() as data):
            return data.decode(errors="replace")
        case ast.JoinedStr(values=parts):
            return "".join(map(_text, parts))
        case ast.FormattedValue(value=value):
            return _text(value)
    name = written(node)
    return f"{{{name if re.fullmatch(r'[A-Za-z_][A-Za-z0-9_.]*', name) else 'expression'}}}"
