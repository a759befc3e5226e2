"""Loads the user's Python from the text that was hashed, and runs the user's commands."""

from __future__ import annotations

import ast
import hashlib
import importlib.util
import linecache
import os
import random
import shlex
import subprocess
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from . import reads
from .faults import Fault, compiler_fault
from .generators import seeding_new_generators

IDLE_SHARE = 32
LOADED = "mage_tui_loaded_"
"""Leads the names of the modules of `load_module`."""
LIBRARIES = ("torch", "triton", "numpy", "numba", "wgpu")


def load_module(path: str, text: str, constants: dict[str, Any] | None = None) -> ModuleType:
    """Each of `constants` takes its value as soon as the module sets it, so that what is derived from it follows."""
    tree = ast.parse(text, path)
    body = []
    for statement in tree.body:
        body.append(statement)
        for name in _assigned_by(statement) & set(constants or ()):
            override = ast.parse(f"{name} = {constants[name]!r}").body[0]
            body.append(ast.increment_lineno(override, statement.lineno - 1))
    tree.body = body
    key = hashlib.sha256(ascii((path, text, constants, os.environ.get("NUMBA_BOUNDSCHECK"))).encode()).hexdigest()[:20]
    _keep_numba_apart(key)
    spec = importlib.util.spec_from_loader(LOADED + key, None, origin=path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    module.__file__ = path
    # Triton reads a kernel's source through this. Without a time, an entry is never read again from the disk.
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    sys.path[:] = dict.fromkeys([os.path.dirname(path), *sys.path])
    seed_ahead(0)
    with seeding_new_generators(0):
        exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
    return module


def _keep_numba_apart(key: str) -> None:
    """Its cache goes by the file's time, and knows nothing of the constants that were changed."""
    os.environ["NUMBA_CACHE_DIR"] = os.path.join(os.environ["MAGE_TUI_NUMBA_CACHE"], key)
    if "numba" in sys.modules:
        sys.modules["numba"].config.reload_config()


def versions() -> dict[str, str]:
    found = {name: str(sys.modules[name].__version__) for name in LIBRARIES if name in sys.modules}
    return {"python": sys.version.split()[0], **found}


def constants_of(text: str) -> set[str]:
    return {name for statement in ast.parse(text).body for name in _assigned_by(statement)}


def _assigned_by(statement: ast.stmt) -> set[str]:
    if not isinstance(statement, (ast.Assign, ast.AnnAssign)):
        return set()
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}


def neighbours_of(path: str) -> list[str]:
    """The imported files that lie in the folder of `path` or on PYTHONPATH, apart from installed packages."""
    return sorted(set(own_modules(path).values()) - {path})


def forget_modules(path: str) -> None:
    """Has the user's modules run again at their next import, so that they keep nothing from another configuration."""
    for name in own_modules(path, reads.was_read):
        del sys.modules[name]


def own_modules(path: str, is_also_own: Callable[[str], bool] = lambda _: False) -> dict[str, str]:
    roots = [os.path.dirname(path), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    folders = tuple(os.path.join(os.path.abspath(each), "") for each in roots)
    files = {name: vars(each).get("__file__") for name, each in list(sys.modules.items()) if type(each) is ModuleType}
    own = {k: v for k, v in files.items() if isinstance(v, str) and not reads.is_installed(v)}
    own = {name: file for name, file in own.items() if name.partition(".")[0] not in LIBRARIES}
    return {name: file for name, file in own.items() if file.startswith(folders) or is_also_own(file)}


def find(module: ModuleType, names: list[str]) -> Any:
    for name in names:
        if callable(getattr(module, name, None)):
            return getattr(module, name)
    raise Fault("compile", f"{os.path.basename(module.__file__)} defines no {' or '.join(names)}.")


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.default_generators[torch.cuda.current_device()].manual_seed(seed)


def seed_ahead(seed: int) -> None:
    """Also for a GPU that is yet to be started. It is too slow for every call."""
    seed_all(seed)
    if torch := sys.modules.get("torch"):
        torch.cuda.manual_seed_all(seed)


def random_state() -> list[Any]:
    """It changes when anything is drawn from what `seed_all` seeds."""
    found = [random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]]
    if torch := sys.modules.get("torch"):
        states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
        found += [each.numpy().tobytes() for each in states]
    return found


def instance_of(
    entry: Any, arguments: list[Any], seed: int, device: str, dtype: str | None, random_weights: dict[str, int] | None
) -> tuple[Any, dict[str, int]]:
    """A class is built after seeding, which gives the reference and the candidate the same weights.

    Also returns which weights were made random. A candidate is given the reference's as `random_weights`.
    """
    if not isinstance(entry, type):
        return entry, {}
    seed_ahead(seed)
    if "torch" in sys.modules and random_weights != {}:
        from .weights import RandomWeights

        with (mode := RandomWeights(seed, random_weights)).building():
            model, random_weights = entry(*arguments), mode.counts
    else:
        model = entry(*arguments)
    if not is_torch_model(model):
        return model if callable(model) else model.forward, random_weights or {}
    model.to(device)
    return model.to(getattr(sys.modules["torch"], dtype)) if dtype else model, random_weights or {}


def round_interpreted_tf32() -> None:
    """Makes a default `tl.dot` on float32 lose as much under Triton's interpreter as it does on a GPU."""
    builder = getattr(sys.modules.get("triton.runtime.interpreter"), "InterpreterBuilder", None)
    if builder is None or hasattr(builder.create_dot, "rounds_tf32"):
        return
    exact_dot = builder.create_dot

    def truncated(operand: Any) -> Any:
        if operand.data.dtype != np.float32:
            return operand
        return type(operand)((np.array(operand.data).view(np.int32) & ~0x1FFF).view(np.float32), operand.dtype)

    def create_dot(self: Any, a: Any, b: Any, sums: Any, precision: Any, *rest: Any) -> Any:
        if getattr(precision, "name", "") == "TF32":
            a, b = truncated(a), truncated(b)
        return exact_dot(self, a, b, sums, precision, *rest)

    create_dot.rounds_tf32 = True
    builder.create_dot = create_dot


def empty_large_cache() -> None:
    """Returns torch's idle GPU memory to the driver, where it is enough for another process to miss it."""
    cuda = sys.modules["torch"].cuda
    if cuda.memory_reserved() - cuda.memory_allocated() > cuda.get_device_properties(0).total_memory // IDLE_SHARE:
        cuda.empty_cache()


def is_torch_model(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def weight_sums(model: Any) -> list[float]:
    """Enough to tell that two models drew other weights, whatever they call them."""
    weights = model.parameters() if is_torch_model(model) else ()
    return sorted(float(each.detach().abs().double().nan_to_num(0, 0, 0).sum()) for each in weights)


def command_words(command: str, places: dict[str, str]) -> list[str]:
    """No shell sees them, so a path with spaces or quotes stays one word."""
    words = shlex.split(command)
    for name, value in places.items():
        words = [word.replace(f"{{{name}}}", value) for word in words]
    return words


def run_step(cause: str, words: list[str], folder: str) -> None:
    shown = f"`{shlex.join([os.path.basename(words[0]), *words[1:2]])}{' …' * (len(words) > 2)}`"
    try:
        done = subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        raise Fault("unavailable", f"Cannot run {words[0]}: {error.strerror}. Check the name and PATH.") from error
    if done.returncode:
        raise compiler_fault(cause, f"{shown} failed with {done.returncode}", done.stdout.decode(errors="replace"))
