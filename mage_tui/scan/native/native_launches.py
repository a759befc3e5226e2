"""Ties each launch to its kernel: by name, through a variable, or through a function that is handed the kernel."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from mage_tui.scan.native.brackets import hollowed
from mage_tui.scan.native.launch_calls import (
    LAUNCH_SIGN,
    LAUNCHERS,
    LaunchCall,
    Launcher,
    chevron_launches,
    launches_by,
)
from mage_tui.scan.native.outline import Definition
from mage_tui.scan.native.signatures import Kernel, parameters_of
from mage_tui.scan.native.units import Unit, Units
from mage_tui.scan.native.variables import values_of
from mage_tui.scan.source_files import HEADER_SUFFIXES, nearest
from mage_tui.scanned import LaunchSite

_NAME = re.compile(r"(?<![\w.])(?<!->)((?:\w++\s*+::\s*+)*+)([A-Za-z_]\w*+)")
_CAST = re.compile(r"\b\w+_cast\s*<[^()]*?>(?=\s*\()|\(\s*(?:const\s+)?void\s*(?:const\s*)?\*\s*\)|HIP_KERNEL_NAME")
_MOST_STEPS = 4


class Launches:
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
            if LAUNCH_SIGN.search(unit.code):
                for call in (*chevron_launches(unit.code), *launches_by(LAUNCHERS, unit.code)):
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
