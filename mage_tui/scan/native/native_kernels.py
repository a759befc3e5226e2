"""The CUDA and HIP kernels of a project, with their launches."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from mage_tui.scan.features import Reach
from mage_tui.scan.native.launch_calls import LAUNCHERS, LaunchCall, Launcher, launch_calls_in, launches_by
from mage_tui.scan.native.native_features import Pieces
from mage_tui.scan.native.outline import Definition
from mage_tui.scan.native.preprocessing import Literals
from mage_tui.scan.native.syntax import closing_parenthesis, expressions_in, hollowed, pairs, parameters_in
from mage_tui.scan.native.units import Kernel, Unit, Units, parameters_of
from mage_tui.scan.source_files import HEADER_SUFFIXES, Embedded, Files, nearest
from mage_tui.scanned import LaunchSite, Parameter, ScannedKernel

_LIKE_A_DEFINITION = re.compile(r"__global__[^;]*\)\s*\{")
_NAME = re.compile(r"(?<![\w.])(?<!->)((?:\w++\s*+::\s*+)*+)([A-Za-z_]\w*+)")
_CAST = re.compile(r"\b\w+_cast\s*<[^()]*?>(?=\s*\()|\(\s*(?:const\s+)?void\s*(?:const\s*)?\*\s*\)|HIP_KERNEL_NAME")
_MOST_STEPS = 4
_LAMBDA = re.compile(r"(?:\b(\w++)\s*=\s*)?\[[^\[\]]*\]\s*(?:<[^()]*>\s*)?\(([^{};]*)\)[^{};()]*\{")
_AFTER_A_TYPE = re.compile(r"(?<!\belse)(?<=[\w>*&])[\s*&]+\Z")


def native_kernels(files: Files, strings: Sequence[Embedded]) -> tuple[list[ScannedKernel], list[LaunchSite]]:
    """Also gives the launches that are of none of them."""
    units = Units(files, strings)
    holders = [unit for unit in units.all if "__global__" in unit.code and unit.file.is_scanned]
    kernels = [Kernel(unit, function) for unit in holders for function in unit.outline.functions if function.is_kernel]
    for unit in holders:
        # A string may be a mere piece of source, or a message.
        is_source = not unit.file_lines or _LIKE_A_DEFINITION.search(unit.code)
        for position, problem in unit.outline.problems if is_source else ():
            files.skip(unit.file.path, problem, unit.line_at(position))
    launches, pieces = Launches(units, kernels), Pieces(units)
    reach = Reach(pieces.read)
    found = [
        replace(
            _described(kernel, units.literals),
            launches=tuple(launches.of_kernel[kernel]),
            features=reach.features_of(pieces.of(kernel.unit, kernel.function)),
        )
        for kernel in kernels
    ]
    return found, launches.unmatched


def _described(kernel: Kernel, literals: Literals) -> ScannedKernel:
    unit, function, shown = kernel.unit, kernel.function, literals.shown
    first, last = unit.line_at(kernel.start), unit.line_at(function.end - 1)
    parameters = []
    for each in kernel.parameters:
        name, kind, default = (part and shown(part) for part in (each.name, each.type, each.default))
        parameters.append(Parameter(name, kind, default, each.is_constant))
    return ScannedKernel(
        name=shown(function.name),
        full_name=shown("::".join([*kernel.namespaces, function.name])),
        language=unit.language,
        file=unit.file.name,
        line=unit.line_at(function.name_start),
        first_line=first,
        last_line=last,
        signature=shown(kernel.signature),
        parameters=tuple(parameters),
        sha256=unit.file.hash_of(first, last),
        decorators=tuple(map(shown, kernel.attributes)),
        in_string=unit.file_lines is not None,
    )


class Launches:
    """Ties each launch to its kernel: by name, through a variable, or through a function that is handed the kernel."""

    def __init__(self, units: Units, kernels: Sequence[Kernel]) -> None:
        self.of_kernel: dict[Kernel, list[LaunchSite]] = defaultdict(list)
        self.unmatched: list[LaunchSite] = []
        self._units = units
        self._by_name: dict[str, list[Kernel]] = defaultdict(list)
        for kernel in kernels:
            self._by_name[kernel.function.name].append(kernel)
        self._wrappers: dict[str, dict[Unit, Launcher]] = defaultdict(dict)
        self._handed_on: list[tuple[str, LaunchSite]] = []
        for unit in units.all:
            for call in launch_calls_in(unit.code):
                self._place(unit, call)
        self._follow_wrappers()

    def _place(self, unit: Unit, call: LaunchCall) -> None:
        function = unit.function_at(call.position)
        # Outside a body, it is the launching function's own declaration.
        if call.how in LAUNCHERS and (function is None or call.position < function.body_start):
            return
        site = self._site(unit, call, function)
        if self._match(unit, call, function, site):
            return
        names = [each.name for each in parameters_of(unit, function)] if function else []
        handed = _CAST.sub("", call.callee).strip("()*& \n")
        if function and handed in names and function.name.isidentifier() and function.name not in LAUNCHERS:
            self._wrappers[function.name][unit] = Launcher(names.index(handed))
            if unit.file.is_scanned:
                self._handed_on.append((function.name, site))
        elif unit.file.is_scanned:
            self.unmatched.append(site)

    def _follow_wrappers(self) -> None:
        followed = set()
        for unit in self._units.all:
            for name, owners in self._wrappers.items():
                seen = self._units.visible_from(unit) if name in unit.code else frozenset()
                for launcher in {launcher for owner, launcher in owners.items() if owner in seen}:
                    for call in launches_by({name: launcher}, unit.code):
                        function = unit.function_at(call.position)
                        if function and self._match(unit, call, function, self._site(unit, call, function)):
                            followed.add(name)
        self.unmatched += [site for name, site in self._handed_on if name not in followed]

    def _match(self, unit: Unit, call: LaunchCall, function: Definition | None, site: LaunchSite) -> bool:
        found = list(dict.fromkeys(self._kernels_in(call.callee, unit, function, call.position, _MOST_STEPS)))
        if call.arguments is not None:
            found = _preferring(found, lambda kernel: kernel.takes(len(call.arguments or ())))
        for kernel in found:
            self.of_kernel[kernel].append(replace(site, certain=len(found) == 1))
        return bool(found)

    def _site(self, unit: Unit, call: LaunchCall, function: Definition | None) -> LaunchSite:
        shown = self._units.literals.shown
        grid, block, shared = (each and shown(each) for each in (call.grid, call.block, call.shared_bytes))
        arguments = None if call.arguments is None else tuple(map(shown, call.arguments))
        place = unit.file.name, unit.line_at(call.position)
        within = shown(function.name) if function else None
        return LaunchSite(*place, shown(call.callee), call.how, grid, block, shared, arguments, within)

    def _kernels_in(
        self, expression: str, unit: Unit, function: Definition | None, before: int, steps: int
    ) -> Iterator[Kernel]:
        """Those that an expression may stand for."""
        for qualifier, name in _names_in(expression):
            is_parameter = (
                function and not qualifier and any(name == each.name for each in parameters_of(unit, function))
            )
            values = [] if qualifier or not steps or function is None else values_of(name, unit.code, function, before)
            for value, position in values:
                if re.fullmatch(r'\s*"\d+"\s*', value):
                    yield from self._by_name.get(self._units.literals.shown(value).strip('"'), [])
                else:
                    yield from self._kernels_in(value, unit, function, position, steps - 1)
            if not values and not is_parameter:
                yield from self._named(name, qualifier, unit, function.scope if function else ())

    def _named(self, name: str, qualifier: tuple[str, ...], unit: Unit, here: tuple[str, ...]) -> list[Kernel]:
        visible = self._units.visible_from(unit)
        found = [
            kernel
            for kernel in self._by_name.get(name, [])
            if kernel.unit in visible or not kernel.is_private or unit.file.path.suffix.lower() in HEADER_SUFFIXES
        ]
        namespaces = {part for kernel in found for part in kernel.namespaces}
        if qualifier and (qualifier[-1] in namespaces or not _is_alias(qualifier[-1], visible)):
            found = [kernel for kernel in found if kernel.namespaces[-len(qualifier) :] == qualifier]
        found = _preferring(found, lambda kernel: kernel.unit in visible)
        here = tuple(filter(None, here))
        for depth in range(len(here), -1, -1):
            if exact := [kernel for kernel in found if kernel.namespaces == (*here[:depth], *qualifier)]:
                found = exact
                break
        if any(kernel.unit not in visible for kernel in found):
            closest = nearest([kernel.unit.file.path for kernel in found], unit.file.path)
            found = [kernel for kernel in found if kernel.unit.file.path in closest]
        return found


def _preferring(kernels: list[Kernel], test: Callable[[Kernel], bool]) -> list[Kernel]:
    return list(filter(test, kernels)) or kernels


def _is_alias(name: str, units: frozenset[Unit]) -> bool:
    pattern = re.compile(rf"\b(?:namespace|using)\s+{name}\s*=")
    return any(pattern.search(unit.code) for unit in units if name in unit.code)


def _names_in(expression: str) -> Iterator[tuple[tuple[str, ...], str]]:
    """Templates' arguments, indices and conditions are not what is launched."""
    text = hollowed(_CAST.sub("", expression).replace("(", "\x01").replace(")", "\x02"))
    text = re.sub(r"<\s*>|\[[^\]]*\]|\btemplate\b", "", text)
    for match in _NAME.finditer(text[text.find("?") + 1 :]):
        yield tuple(re.findall(r"\w+", match[1])), match[2]


def values_of(name: str, code: str, function: Definition, before: int) -> list[tuple[str, int]]:
    """Each expression that it has been given since it was last declared, and where."""
    start, found = _as_a_lambdas_parameter(name, code, function, before)
    for match in (each for each in _assignments(name, code, function) if start <= each.start() < before):
        if match["opening"]:
            arguments = code[match.end() : closing_parenthesis(code, match.start("opening"))]
            found.append((arguments.rpartition(",")[2], match.start()))
            continue
        if _AFTER_A_TYPE.search(code[max(match.start() - 40, 0) : match.start()]):
            found.clear()
        found.append((match["value"], match.start()))
    return found


# A function may hold thousands of launches, and each asks.
@lru_cache(maxsize=16)
def _assignments(name: str, code: str, function: Definition) -> list[re.Match[str]]:
    assigned = rf"(?<![\w.>]){name}\s*(?:\)\s*\([^;=]*\)\s*|\[[^\];]*\]\s*)?=(?!=)(?=(?P<value>[^;]*))"
    looked_up = rf"(?:cu|hip)(?:Module|Library)Get(?:Function|Kernel)\s*(?P<opening>\()\s*&\s*{name}\b"
    return list(re.compile(f"{assigned}|{looked_up}").finditer(code, function.body_start, function.end))


@lru_cache(maxsize=16)
def _lambdas(code: str, function: Definition) -> list[re.Match[str]]:
    return list(_LAMBDA.finditer(code, function.body_start, function.end))


def _as_a_lambdas_parameter(
    name: str, code: str, function: Definition, position: int
) -> tuple[int, list[tuple[str, int]]]:
    """Where its scope begins, and what the lambda's callers pass for it."""
    lambdas = [each for each in _lambdas(code, function) if each.end() <= position and name in each[2]]
    for found in reversed(lambdas):
        names = [each.name for each in parameters_in(found[2])]
        end = found.end() + pairs(code[found.end() - 1 : function.end], "{", "}").get(0, 0)
        if name not in names or end <= position:
            continue
        # An empty value still says that the name is a variable's, and no kernel's.
        passed = [("", found.start())]
        for call in re.compile(rf"\b{found[1]}\s*\(").finditer(code, end, function.end) if found[1] else ():
            given = expressions_in(code[call.end() : closing_parenthesis(code, call.end() - 1)])
            passed += [(each, call.start()) for each in given[names.index(name) :][:1]]
        return found.end(), passed
    return function.body_start, []
