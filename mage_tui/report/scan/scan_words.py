"""What every form of a scan's report says, and what is said after a starter task is written."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mage_tui.scanned import LANGUAGES, Feature, FeatureKind, LaunchSite, Scan, ScannedKernel, Skipped, Starter
from mage_tui.text import count, plural

FEATURES: dict[FeatureKind, str] = {
    "shared_memory": "shared memory",
    "warp_intrinsics": "warp intrinsics",
    "atomics": "atomics",
    "inline_ptx": "inline PTX",
    "inline_assembly": "inline assembly",
    "matrix_intrinsics": "matrix intrinsics",
    "cooperative_groups": "cooperative groups",
    "tensor_descriptors": "tensor descriptors",
    "textures": "textures",
    "dynamic_parallelism": "dynamic parallelism",
}
NO_LAUNCH = "none found"
NO_FEATURE = "none found"
UNMATCHED = "Launches of a kernel that is elsewhere, or only known at run time"
SHORT_HASH = 12


def headline(scan: Scan) -> str:
    counts = Counter(kernel.language for kernel in scan.kernels)
    kinds = ", ".join(f"{counts[language]:,} {title}" for language, title in LANGUAGES.items() if counts[language])
    found = f"{plural(len(scan.kernels), 'kernel')} ({kinds})" if kinds else "No kernels"
    matching = "" if scan.only is None else f" matching {scan.only}"
    return f"{found}{matching} in {plural(scan.files_read, 'source file')}"


def place(item: ScannedKernel | LaunchSite | Feature) -> str:
    return f"{item.file}:{item.line}"


def language_of(kernel: ScannedKernel) -> str:
    return LANGUAGES[kernel.language] + ", in a string" * kernel.in_string


def feature_names(kernel: ScannedKernel) -> str:
    certain = {feature.kind for feature in kernel.features if feature.certain}
    kinds = dict.fromkeys(feature.kind for feature in kernel.features)
    return ", ".join(FEATURES[kind] + "?" * (kind not in certain) for kind in kinds)


def launch_count(kernel: ScannedKernel) -> str:
    """Source cannot show that a kernel is never launched: it may be passed as a value."""
    return count(len(kernel.launches) or None) + "?" * any(not site.certain for site in kernel.launches)


def launch_words(site: LaunchSite) -> str:
    sizes = (("grid", site.grid), ("block", site.block), ("shared bytes", site.shared_bytes))
    parts = [f"{name} = {value}" for name, value in sizes if value is not None]
    if site.how not in ("[grid]", "<<<>>>", "call"):
        parts.insert(0, f"by {site.how}")
    within = f" in {site.function}" if site.function else ""
    return f"{place(site)}{'' if site.certain else '?'}{within}{': ' if parts else ''}{'; '.join(parts)}"


def unmatched_words(site: LaunchSite) -> str:
    return f"{place(site)}: {site.callee}"


def feature_words(feature: Feature) -> str:
    through = f", through {' > '.join(feature.through)}" if feature.through else ""
    return f"{FEATURES[feature.kind]}{'' if feature.certain else '?'}: {feature.what} at {place(feature)}{through}"


def skipped_words(skipped: Skipped) -> str:
    return f"{skipped.path}{f':{skipped.line}' if skipped.line else ''}: {skipped.reason}"


def remarks(scan: Scan) -> list[str]:
    found = []
    if any(not site.certain for kernel in scan.kernels for site in kernel.launches):
        found.append("A ? marks launches that may be of another kernel, such as an overload.")
    if any(not feature.certain for kernel in scan.kernels for feature in kernel.features):
        found.append("A ? marks a feature that depends on which overload or method a call means.")
    helpers = {"Triton device function": scan.triton_helpers, "Numba device function": scan.numba_helpers}
    if unlisted := [plural(number, noun) for noun, number in helpers.items() if number]:
        found.append(f"Not listed: {' and '.join(unlisted)}.")
    return found


def first_of(lines: Sequence[str], most: int) -> list[str]:
    return list(lines) if len(lines) <= most + 1 else [*lines[:most], f"and {len(lines) - most:,} more"]


def starter_lines(task: Starter, output: Path | None, candidate: Path | None) -> list[str]:
    lines = []
    if output:
        lines += _listed(f"Wrote {output}, a task for {task.kernel}.", task.to_fill_in)
        lines += ["Assumed:"] * bool(task.assumptions) + [f"  {each}" for each in task.assumptions]
    if task.candidate is None or candidate is None:
        return lines + ["No candidate was written: the kernel is in a string or comes from a macro."] * bool(output)
    tuned = f" that can tune {', '.join(task.candidate.tuned)}" if task.candidate.tuned else ""
    lines += _listed(f"Wrote {candidate}, a candidate{tuned}.", task.candidate.to_fill_in)
    lines += [f"  {each}" for each in task.candidate.notes]
    if output:
        # A name that starts with a dash would be taken for an option.
        files = shlex.join(f"./{each}" if str(each).startswith("-") else str(each) for each in (output, candidate))
        lines.append("Next, once that is filled in:" if task.to_fill_in or task.candidate.to_fill_in else "Next:")
        lines += [f"  mage-tui {command} {files}" for command in ["check", *["tune"] * bool(tuned)]]
    return lines


def _listed(wrote: str, gaps: tuple[str, ...]) -> list[str]:
    return [f"{wrote} {'Fill in:' if gaps else 'Nothing is left to fill in.'}", *(f"  {each}" for each in gaps)]
