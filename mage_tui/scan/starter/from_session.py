"""A task that repeats one recorded launch of a Triton kernel. What the record does not tell is left to fill in."""

import ast
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mage_tui.records import Argument, Variant
from mage_tui.scan.python.modules import parse, written
from mage_tui.scan.python.name_resolution import Defined, Names
from mage_tui.scan.starter.access import Use, uses_of
from mage_tui.scan.starter.retuning import defined_outside
from mage_tui.scan.starter.source_copier import Copier
from mage_tui.scan.starter.task_file import TaskFile, launch
from mage_tui.scan.starter.tuning_space import Tiles, Tuning
from mage_tui.scanned import Starter

_MOST_SIDES = 10
_STRING_OPTIONS = ("input_precision", "eviction_policy", "cache_modifier", "padding_option", "sem", "scope")
_FLOATS = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_SMALL_FLOATS = {
    **dict.fromkeys(("fp8e4nv", "fp8_e4m3fn"), "float8_e4m3fn"),
    **dict.fromkeys(("fp8e5", "fp8_e5m2"), "float8_e5m2"),
    **dict.fromkeys(("fp8e4b8", "fp8_e4m3fnuz"), "float8_e4m3fnuz"),
    **dict.fromkeys(("fp8e5b16", "fp8_e5m2fnuz"), "float8_e5m2fnuz"),
}
_RANGES = {"i1": (0, 2), "u1": (0, 2), "i8": (-128, 128), "u8": (0, 256)}
_INTEGERS = {
    f"{short}{bits}": f"{long}{bits}" for short, long in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)
}
_DTYPES = _FLOATS | _SMALL_FLOATS | _INTEGERS | {"i1": "bool", "u1": "bool"}
# As Triton prints its own dtypes.
_TRITON_DTYPES = _FLOATS | {name: name for name in (*_INTEGERS.values(), "int1")}
_TRITON_DTYPES |= {f"fp8{kind}": f"float8{kind}" for kind in ("e4nv", "e5", "e4b8", "e5b16", "e4b15")}


def session_task(function: Defined, names: Names, variant: Variant, origin: str) -> Starter:
    node = function.scope.node
    assert isinstance(node, ast.FunctionDef)
    task = TaskFile(node.name, origin)
    copier = Copier(task, names)
    copier.copy_function(function, only_jit=True)
    if len(task.definitions) > 1 and function.module.file.is_scanned:
        task.assumptions.append("What the kernel uses from its files is as it was when the session was recorded.")
    recorded = _Recorded(task, node, variant)
    tensors = [each for each in variant.arguments or () if each.shape is not None]
    uses = uses_of(function, names, {_parameter_of(each.name) for each in tensors})
    recorded.make_tensors(tensors, uses)
    arguments = {each.arg: recorded.code_for(each.arg) for each in function.scope.parameters}
    options = {"num_warps": variant.warps, "num_stages": variant.stages}
    arguments |= {name: str(int(value)) for name, value in options.items() if value and name not in arguments}
    grid = sides_of(variant.grid) if variant.grid else task.fill_in("the grid, which was not recorded")
    copier.finish()
    copy, tiles = replace(task, body=task.body.copy()), Tiles(node)
    launch(task, node.name, grid, arguments, recorded.outputs)

    tuning = Tuning(defined_outside(parse("\n".join([*copy.definitions, *copy.body])), node.name) | set(task.inputs))
    numbers = {name: int(code) for name, code in arguments.items() if code.isdecimal()}
    grid = tuned_grid(variant.grid, numbers, tiles, tuning) if variant.grid else grid
    for option in (each for each in options if all(each != own.arg for own in function.scope.parameters)):
        tuning.add_option(option, numbers.get(option), tiles)
    tuning.restrict(tiles)
    launch(copy, node.name, grid, arguments | tuning.names, recorded.outputs)
    candidate = copy.candidate("\n\n\n".join([*copy.definitions, copy.model("ModelNew")]), tuning)
    return task.finished(sorted(copier.files), candidate)


class _Recorded:
    def __init__(self, task: TaskFile, kernel: ast.FunctionDef, variant: Variant) -> None:
        self.outputs: list[str] = []
        self._task, self._kernel, self._cost = task, kernel, variant.cost
        self._tensors: dict[str, str] = {}
        scalars = [each for each in variant.arguments or () if each.shape is None]
        self._scalars = {each.name: each.value for each in scalars} | dict(variant.constexprs)

    def make_tensors(self, tensors: Sequence[Argument], uses: dict[str, set[Use]]) -> None:
        task = self._task
        odd_strides = self._odd_strides(tensors)
        use_of = {each.name: uses.get(_parameter_of(each.name), set()) for each in tensors}
        inputs = {each.dtype: each for each in reversed(tensors) if use_of[each.name] != {"written"}}
        # Zeroing would be timed with the kernel, and a candidate that left it out would seem the faster for it.
        blank = "empty" if self._writes_every_element(tensors, use_of) else "zeros"
        for tensor in tensors:
            use, shape = use_of[tensor.name], tensor.shape or ()
            local = self._tensors[tensor.name] = task.local(tensor.name, hiding=[self._kernel.name])
            dtype = torch_dtype(tensor.dtype)
            about = f"{tensor.name}: {dtype or tensor.dtype} of shape {list(shape)}"
            if "descriptor" in use:
                task.body.append(
                    f"{local} = {task.fill_in(f'{about}, as a TensorDescriptor; its block was not recorded')}"
                )
            elif use == {"written"} and dtype:
                like = inputs.get(tensor.dtype)
                kind = f"{task.local(like.name, hiding=[self._kernel.name])}.dtype" if like else dtype
                task.body.append(f"{local} = torch.{blank}({sides_of(shape)}, dtype={kind}, device=DEVICE)")
            else:
                made = random_tensor(tensor.dtype, shape)
                task.inputs[local] = made or task.fill_in(f"{about}, with values that suit it, as they may be indices")
                task.body += [f"{local} = {local}.clone()"] * bool(use & {"written", "unknown"})
            if use & {"written", "unknown"}:
                self.outputs.append(f"{local}.base" if "descriptor" in use else local)
        if odd_strides:
            what = f"the tensors' layout: {', '.join(odd_strides)} fits no dense tensor of the recorded shapes"
            task.body.append(task.fill_in(f"{what}, so the kernel could go out of bounds"))
        task.assumptions += [
            "Inputs are random: a session keeps no values."
            if blank == "empty"
            else "Inputs are random, and outputs start as zeros: a session keeps no values. The zeroing is timed too, "
            "so use torch.empty if the kernel writes every element.",
            "Each tensor is dense and has memory of its own: a session keeps no strides or offsets. Where the program "
            "passed a slice of a larger tensor, make it so here, or the kernel may go out of bounds.",
        ]

    def code_for(self, name: str) -> str:
        if name in self._tensors:
            return self._tensors[name]
        if (text := self._scalars.get(name)) is not None:
            code = value_code(text, may_be_string=_is_used_as_a_string(name, text, self._kernel))
            return code or self._task.fill_in(f"{name}, which was recorded as {text}")
        if name in self._scalars:
            return self._task.fill_in(f"{name}, of which no single value was recorded")
        known = [*self._tensors, *self._scalars]
        is_known = (any(each.startswith(f"{name}[{index}]") for each in known) for index in itertools.count())
        parts = [self.code_for(f"{name}[{index}]") for index in range(sum(itertools.takewhile(bool, is_known)))]
        return f"({', '.join(parts)},)" if parts else self._task.fill_in(f"{name}, which was not recorded")

    def _writes_every_element(self, tensors: Sequence[Argument], use_of: dict[str, set[Use]]) -> bool:
        """So it does if no tensor is both read and written, and it moved as many distinct bytes as they have."""
        bits = [re.search(r"\d+", each.dtype) for each in tensors]
        whole = sum(
            math.prod(each.shape or ()) * max(int(n[0]) // 8, 1) for each, n in zip(tensors, bits, strict=True) if n
        )
        is_one_way = all(use in ({"read"}, {"written"}) for use in use_of.values())
        return is_one_way and all(bits) and self._cost.source == "exact" and self._cost.bytes == whole

    def _odd_strides(self, tensors: Sequence[Argument]) -> list[str]:
        """In a dense tensor, whatever the order of its sides, each stride is a product of some of them."""
        shapes = {(each.shape or ())[:_MOST_SIDES] for each in tensors}
        choices = (
            part for shape in shapes for count in range(len(shape) + 1) for part in itertools.combinations(shape, count)
        )
        dense = {"0", *(str(math.prod(part)) for part in choices)}
        strides = {name: text for name, text in self._scalars.items() if "stride" in name.lower() and text}
        return [f"{name}={text}" for name, text in strides.items() if text.isdigit() and text not in dense]


def _parameter_of(name: str) -> str:
    """`pair[0]` is a part of `pair`."""
    return name.partition("[")[0]


def _is_used_as_a_string(name: str, text: str, kernel: ast.FunctionDef) -> bool:
    for node in ast.walk(kernel):
        if isinstance(node, ast.Compare) and name in map(written, (node.left, *node.comparators)):
            if any(isinstance(each, ast.Constant) and isinstance(each.value, str) for each in ast.walk(node)):
                return True
        elif isinstance(node, ast.keyword) and written(node.value) == name and node.arg in _STRING_OPTIONS:
            return True
    return text in ("", "ieee", "tf32", "tf32x3")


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


def torch_dtype(dtype: str) -> str | None:
    return f"torch.{_DTYPES[dtype]}" if dtype in _DTYPES else None


def random_tensor(dtype: str, shape: tuple[int, ...]) -> str | None:
    """Wider integers are mostly indices or lengths, and random ones would lead the kernel out of bounds."""
    sides = sides_of(shape)
    if dtype in _FLOATS:
        return f"torch.randn({sides}, dtype={torch_dtype(dtype)}, device=DEVICE)"
    if dtype in _SMALL_FLOATS:
        return f"torch.randn({sides}, device=DEVICE).to({torch_dtype(dtype)})"
    if dtype in _RANGES:
        low, high = _RANGES[dtype]
        return f"torch.randint({low}, {high}, {sides}, dtype={torch_dtype(dtype)}, device=DEVICE)"
    return None


def sides_of(shape: tuple[int, ...]) -> str:
    return repr(tuple(map(int, shape)))


def value_code(text: str, *, may_be_string: bool) -> str | None:
    """A session keeps values as they print, so a string looks like the name of a function."""
    if text in ("inf", "-inf", "nan"):
        return f"float({text!r})"
    if may_be_string and text not in ("None", "True", "False") and not text.lstrip("-").isdigit():
        return repr(text)
    if text in _TRITON_DTYPES:
        return f"tl.{_TRITON_DTYPES[text]}"
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return None if isinstance(value, float) and not math.isfinite(value) else repr(value)
