"""Scans a file or a folder."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from mage_tui.scan.native.native_kernels import native_kernels
from mage_tui.scan.python.name_resolution import Loaded
from mage_tui.scan.python.python_kernels import PythonKernels
from mage_tui.scan.source_files import Files
from mage_tui.scanned import FileHash, LaunchSite, Scan, ScannedKernel


class Project:
    def __init__(self, path: Path, exclude: Sequence[str] = ()) -> None:
        self.files = Files(path, exclude)
        with _without_collections():
            self.python = PythonKernels(self.files)
            native, unmatched = native_kernels(self.files, self.python.native_strings)
        for launch in self.python.launches:
            if not launch.kernels:
                unmatched.append(launch.site)
            for loaded in (each for each in launch.kernels if isinstance(each, Loaded)):
                _add_launch(native, loaded.name, launch.site)
        kernels = [
            replace(each, launches=_in_order(each.launches)) for each in (*self.python.kernels.values(), *native)
        ]
        kernels.sort(key=lambda kernel: (kernel.file, kernel.line))
        names = {name for kernel in kernels for name in kernel.files}
        names |= {site.file for site in unmatched}
        self.scan = Scan(
            path=str(path),
            root=str(self.files.root),
            files_read=len(self.files.scanned),
            kernels=tuple(kernels),
            unmatched_launches=_in_order(unmatched),
            triton_helpers=self.python.helper_counts["triton"],
            numba_helpers=self.python.helper_counts["numba"],
            files=tuple(FileHash(name, self.files.named(name).sha256) for name in sorted(names)),
            skipped=tuple(sorted(set(self.files.skipped), key=lambda each: (each.path, each.line or 0, each.reason))),
        )


@contextmanager
def _without_collections() -> Iterator[None]:
    """Syntax trees are millions of objects that all stay alive, and the collector would go over them many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _add_launch(kernels: list[ScannedKernel], name: str, site: LaunchSite) -> None:
    bare = name.partition("<")[0].strip()
    named = [index for index, kernel in enumerate(kernels) if bare in (kernel.name, kernel.full_name)]
    chosen = [index for index in named if kernels[index].file == site.file] or named
    for index in chosen:
        launches = (*kernels[index].launches, replace(site, certain=len(chosen) == 1))
        kernels[index] = replace(kernels[index], launches=launches)


def _in_order(sites: Sequence[LaunchSite]) -> tuple[LaunchSite, ...]:
    """One for each line, though a macro on it may launch once for each dtype."""
    firsts = {(site.file, site.line): site for site in reversed(sites)}
    return tuple(firsts[place] for place in sorted(firsts))
