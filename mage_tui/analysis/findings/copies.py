"""Lines that spend much time only on copying or casting tensors within the GPU."""

from collections.abc import Iterator

from mage_tui.analysis.findings.kernel_roles import role_of
from mage_tui.analysis.findings.op_times import OpTime, op_times, place_of_parts, plain_name, total_ns, totals
from mage_tui.analysis.findings.scope import Scope
from mage_tui.analysis.launches.arrays import Array, grouped
from mage_tui.snapshot import Finding

LEAST_SHARE = 0.1
"""Of GPU time. Most programs need some copies."""

_CAST = "Keep that tensor in one dtype, or cast it once outside the loop."
_JOIN = "Allocate the result once and write each part into its slice, so that a growing tensor is not copied again."
_COPY = (
    "Drop the .contiguous() or .clone() if the next op can read a view, use expand instead of repeat, or store the "
    "tensor in the layout that is needed."
)
_ADVICE = {
    **dict.fromkeys(("_to_copy", "to"), _CAST),
    **dict.fromkeys(("cat", "stack"), _JOIN),
    **dict.fromkeys(("clone", "contiguous", "copy", "repeat", "reshape"), _COPY),
}


def needless_copies(scope: Scope, is_explained: Array) -> Iterator[Finding]:
    """`is_explained` are those of `Scope.streams` that other findings do away with."""
    streams = scope.streams
    is_copy = streams.has_role("elementwise", "cast") | streams.each_kernel(lambda kernel: "DtoD" in kernel.name)
    copies = op_times(scope.trace, streams.analysed(is_copy & ~is_explained))
    for (_, _, advice), parts in grouped(filter(_is_copy, copies), _site).items():
        if (time_ns := total_ns(parts)) >= LEAST_SHARE * scope.summed_ns:
            place = place_of_parts(parts)
            name = next(iter(totals((part.op.name, part.time_ns) for part in parts)))
            evidence = f"{name} computes nothing, and takes {scope.gpu_time(time_ns)}.{place.sentence('It is in')}"
            title = "Casts take much of the time" if advice == _CAST else "Copies take much of the time"
            kernel_id = next(iter(totals((part.kernel_id, part.time_ns) for part in parts)))
            yield scope.finding("device-copy", title, evidence, advice, time_ns, kernel_id, place.line)


def _is_copy(part: OpTime) -> bool:
    return plain_name(part.op) in _ADVICE and part.op.line is not None


def _site(part: OpTime) -> tuple[str | None, int | None, str]:
    is_cast = role_of(part.kernel) == "cast"
    return part.op.file, part.op.line, _CAST if is_cast else _ADVICE[plain_name(part.op)]
