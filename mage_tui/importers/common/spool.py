"""Records that wait on disk, so that memory does not grow with the file that is read."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from mage_tui.analysis.launches.arrays import Array

PART = 1 << 16


class Spool:
    """Records spooled to an unnamed file, so that nothing is left behind however the process ends."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype, self._count = dtype, 0
        self._file = tempfile.TemporaryFile(prefix="mage-tui-")  # noqa: SIM115

    def __len__(self) -> int:
        return self._count

    def add(self, records: Array | list[Any]) -> None:
        self._file.seek(self._count * self._dtype.itemsize)
        self._file.write(np.asarray(records, self._dtype).tobytes())
        self._count += len(records)

    def read(self, first: int, stop: int) -> Array:
        records = np.empty(max(min(stop, self._count) - first, 0), self._dtype)
        self._file.seek(first * self._dtype.itemsize)
        self._file.readinto(records.view(np.uint8).data)
        return records

    def parts(self) -> Iterator[Array]:
        return (self.read(first, first + PART) for first in range(0, self._count, PART))

    def column(self, name: str) -> Array:
        column = np.empty(self._count, self._dtype[name])
        for first in range(0, self._count, PART):
            column[first : first + PART] = self.read(first, first + PART)[name]
        return column

    def close(self) -> None:
        self._file.close()
