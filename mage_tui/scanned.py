"""What a scan of source files found, as the reports receive it. Paths are relative to `Scan.root`."""

from dataclasses import dataclass
from typing import Literal

SCHEMA = 2

Language = Literal["triton", "cuda", "hip", "cute", "cutile", "tilelang", "helion", "numba"]
LANGUAGES: dict[Language, str] = {
    "triton": "Triton",
    "cuda": "CUDA",
    "hip": "HIP",
    "cute": "CuTe DSL",
    "cutile": "cuTile",
    "tilelang": "TileLang",
    "helion": "Helion",
    "numba": "Numba",
}
FeatureKind = Literal[
    "shared_memory",
    "warp_intrinsics",
    "atomics",
    "inline_ptx",
    "inline_assembly",
    "matrix_intrinsics",
    "cooperative_groups",
    "tensor_descriptors",
    "textures",
    "dynamic_parallelism",
]


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str | None
    type: str | None = None
    default: str | None = None
    is_constant: bool = False
    """Fixed when the kernel is compiled: a `tl.constexpr` or its kin, or a template's parameter."""


@dataclass(frozen=True, slots=True)
class LaunchSite:
    """Expressions are as they are written there."""

    file: str
    line: int
    callee: str
    how: str
    """`[grid]`, `<<<>>>`, `call`, or the function that launches, such as `cudaLaunchKernel`."""
    grid: str | None = None
    block: str | None = None
    shared_bytes: str | None = None
    arguments: tuple[str, ...] | None = None
    function: str | None = None
    """The one in which it stands."""
    certain: bool = True
    """False where the callee may also be another kernel."""


@dataclass(frozen=True, slots=True)
class Feature:
    """The first use of something that hinders a port."""

    kind: FeatureKind
    what: str
    file: str
    line: int
    through: tuple[str, ...] = ()
    """The functions and macros that lead there from the kernel."""
    certain: bool = True
    """False where it depends on which overload or method a call means."""


@dataclass(frozen=True, slots=True)
class ScannedKernel:
    name: str
    full_name: str
    """With its namespaces, or the classes and functions around it."""
    language: Language
    file: str
    line: int
    """That of its name."""
    first_line: int
    last_line: int
    signature: str
    parameters: tuple[Parameter, ...]
    sha256: str
    """Of the lines from `first_line` to `last_line`, in UTF-8 and joined by line feeds."""
    decorators: tuple[str, ...] = ()
    in_string: bool = False
    """Its source is the text of a string."""
    launches: tuple[LaunchSite, ...] = ()
    features: tuple[Feature, ...] = ()

    @property
    def files(self) -> set[str]:
        """Its own, and those of its launches and features."""
        return {self.file, *(site.file for site in self.launches), *(feature.file for feature in self.features)}


@dataclass(frozen=True, slots=True)
class Skipped:
    """A file, a folder or a piece of a file that was not read."""

    path: str
    reason: str
    line: int | None = None


@dataclass(frozen=True, slots=True)
class FileHash:
    path: str
    sha256: str


@dataclass(frozen=True, slots=True)
class Scan:
    path: str
    """As it was given."""
    root: str
    files_read: int
    kernels: tuple[ScannedKernel, ...] = ()
    """By file and line."""
    unmatched_launches: tuple[LaunchSite, ...] = ()
    """Launches whose kernel lies elsewhere, or is only known when the program runs."""
    triton_helpers: int = 0
    """Jitted functions that are not listed, since they return a value or only other jitted functions use them."""
    files: tuple[FileHash, ...] = ()
    """Of the bytes of each file in which a kernel, a launch or a feature was found."""
    skipped: tuple[Skipped, ...] = ()
    only: str | None = None
    """The name or pattern to which the kernels were narrowed."""
    numba_helpers: int = 0
    """As `triton_helpers`, with those that say `device=True`."""


@dataclass(frozen=True, slots=True)
class StarterCandidate:
    """A copy of the kernel to rewrite and to tune, as the text of a file."""

    text: str
    suffix: str
    tuned: tuple[str, ...] = ()
    """The constants for which it declares values."""
    to_fill_in: tuple[str, ...] = ()
    """Empty where it needs nothing more once the task is complete."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Starter:
    """A task in KernelBench's convention, as the text of a Python file."""

    kernel: str
    text: str
    to_fill_in: tuple[str, ...] = ()
    """Empty where it runs as it stands."""
    assumptions: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    """The files that it was made from."""
    candidate: StarterCandidate | None = None
    """None for a CUDA or HIP kernel that is in a string or comes from a macro."""
