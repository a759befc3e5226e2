"""The CUDA and HIP kernels of a project."""

import re
from collections.abc import Sequence
from dataclasses import replace

from mage_tui.scan.embedded import Embedded
from mage_tui.scan.native.lexing import Literals
from mage_tui.scan.native.native_features import Pieces
from mage_tui.scan.native.native_launches import Launches
from mage_tui.scan.native.signatures import Kernel
from mage_tui.scan.native.units import Units
from mage_tui.scan.reach import Reach
from mage_tui.scan.source_files import Files
from mage_tui.scanned import LaunchSite, Parameter, ScannedKernel

_LIKE_A_DEFINITION = re.compile(r"__global__[^;]*\)\s*\{")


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
