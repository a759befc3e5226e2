"""The versions of NVIDIA's libraries that a process has loaded, from the names of their files."""

import os
import re
from contextlib import suppress
from pathlib import Path

_WHEELS = {"cudart": "cuda_runtime", "cublas": "cublas", "cudnn": "cudnn", "nccl": "nccl"}
_MAPPED = re.compile(rf"\s(/.*/lib({'|'.join(_WHEELS)})\.so\.([\d.]+))$", re.MULTILINE)


def loaded_versions(pid: int) -> set[tuple[str, str]]:
    try:
        maps = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())
    except OSError:
        return set()
    found = set()
    for path, name, number in set(_MAPPED.findall(maps)):
        # The toolkit's files have the whole version in their names, and a wheel's only its first part.
        if version := number if "." in number else _version_of_wheel(path, _WHEELS[name]):
            found.add((name, version))
    return found


def _version_of_wheel(library: str, wheel: str) -> str | None:
    """None where two wheels claim the file, as those for CUDA 12 and 13 may."""
    site, is_in_wheel, inside = library.rpartition("/nvidia/")
    versions = []
    with suppress(OSError):
        for folder in Path(site).glob(f"nvidia_{wheel}*.dist-info") if is_in_wheel else ():
            if os.fsencode(f"nvidia/{inside},") in (folder / "RECORD").read_bytes():
                versions.append(folder.stem.rpartition("-")[2])
    return versions[0] if len(versions) == 1 else None
