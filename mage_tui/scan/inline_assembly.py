"""What the text of inline assembly uses."""

import re

from mage_tui.scanned import FeatureKind

_AMD = re.compile(r"\b(?:[vs]|ds|buffer|global|flat)_[a-z]\w+")
_PTX = re.compile(r"""(?:^|["{;\n])\s*(?:@!?%?\w+\s+)?(?:[a-z]\w*\.[a-z]|\.(?:reg|pragma)|(?:trap|exit|brkpt)\b)""")
_INSTRUCTIONS: dict[FeatureKind, re.Pattern[str]] = {
    "shared_memory": re.compile(r"[\w.:]*\.shared\b|\bds_(?:read|write|load|store)\w*"),
    "warp_intrinsics": re.compile(r"\b(?:shfl|vote|redux|activemask|elect)\.\w+|\bmatch\.a\w+|\bds_b?permute\w*"),
    "atomics": re.compile(r"(?<![\w.])(?:atom|red)\.[\w.]+|\b(?:global|buffer|flat)_atomic\w*"),
    "matrix_intrinsics": re.compile(r"\b(?:w?mma|wgmma|tcgen05|ldmatrix|stmatrix)\.\w+|\bv_(?:mfma|wmma)\w*"),
    "tensor_descriptors": re.compile(r"\bcp\.(?:reduce\.)?async\.bulk\.tensor"),
}


def assembly_features(
    text: str, keyword: str, *, is_amd: bool = False, is_whole: bool = False
) -> list[tuple[FeatureKind, str]]:
    """Where `text` shows no instruction that is known, `is_amd` decides, unless it `is_whole`: then it is a CPU's."""
    text = re.sub(r"\\[nt]", "\n", text)
    amd, ptx = _AMD.search(text), _PTX.search(text)
    if is_whole and not (amd or ptx or is_amd):
        return []
    is_ptx = bool(ptx) or not (amd or is_amd)
    found: list[tuple[FeatureKind, str]] = [("inline_ptx" if is_ptx else "inline_assembly", keyword)]
    return found + [(kind, match[0]) for kind, pattern in _INSTRUCTIONS.items() if (match := pattern.search(text))]
