"""Works out, from one recorded launch, how its grid follows the kernel's constants."""

import itertools
import math
from collections.abc import Mapping, Sequence

from mage_tui.scan.starter.tiles import Tiles
from mage_tui.scan.starter.tuning_space import Tuning


def tuned_grid(grid: Sequence[int], numbers: Mapping[str, int], tiles: Tiles, tuning: Tuning) -> str:
    """Adds to `tuning` each constant that can change. `numbers` are the launch's integer arguments."""
    movable = {name: tile for name, tile in tiles.movable.items() if numbers.get(name, 0) > 0}
    bounds = {
        name: [numbers[each] for each in tile.bounds if numbers.get(each, 0) > 0] for name, tile in movable.items()
    }

    def add(name: str, extent: int | None) -> str | None:
        values = tiles.values(name, numbers[name], extent)
        return tuning.add(name, numbers[name], values) if len(values) > 1 else None

    sides = []
    for axis, programs in enumerate(grid):
        sizes = {name: numbers[name] for name, tile in movable.items() if axis in tile.axes}
        factors = []
        for name, extent in _extents(programs, sizes, bounds).items():
            if constant := add(name, extent):
                factors.append(f"triton.cdiv({extent}, {constant})")
                programs //= -(-extent // sizes[name])
        sides.append(" * ".join(factors + [str(programs)] * (programs != 1 or not factors)))
    for name in (name for name, tile in movable.items() if not tile.axes):
        add(name, math.gcd(*bounds[name]) or None)
    for name in sorted(tiles.swizzles & numbers.keys()):
        add(name, None)
    return f"({', '.join(sides)})"


def _extents(programs: int, sizes: Mapping[str, int], bounds: Mapping[str, list[int]]) -> dict[str, int]:
    """The length that each block divides, such that their counts of blocks make up `programs`, or a factor of it."""
    known = [name for name in sizes if bounds[name]]
    choices = [dict(zip(known, each, strict=True)) for each in itertools.product(*(bounds[name] for name in known))]
    counted = [(math.prod(-(-extent // sizes[name]) for name, extent in each.items()), each) for each in choices]
    fitting = [(count, each) for count, each in counted if each and programs % count == 0]
    if fitting:
        return max(fitting, key=lambda each: each[0])[1]
    return {name: programs * size for name, size in sizes.items()} if len(sizes) == 1 and not known else {}
