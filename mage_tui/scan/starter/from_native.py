"""A task for a CUDA or HIP kernel. Its reference has to be written in PyTorch, so that is left to fill in."""

import re

from mage_tui.scan.source_files import SourceFile
from mage_tui.scan.starter.native_candidate import native_candidate
from mage_tui.scan.starter.task_file import TaskFile, comment
from mage_tui.scanned import Parameter, ScannedKernel, Starter

_QUALIFIER = re.compile(r"\b(?:const|volatile|__restrict(?:__)?|(?:std|at|c10)::)|[*\s]")
_DTYPES = {
    "float": "float32",
    "double": "float64",
    **dict.fromkeys(("half", "__half", "Half"), "float16"),
    **dict.fromkeys(("__nv_bfloat16", "nv_bfloat16", "__hip_bfloat16", "BFloat16"), "bfloat16"),
    **dict.fromkeys(("int", "int32_t"), "int32"),
    **dict.fromkeys(("longlong", "int64_t"), "int64"),
    **dict.fromkeys(("unsignedchar", "uint8_t"), "uint8"),
    "int8_t": "int8",
    "bool": "bool",
}


def native_task(kernel: ScannedKernel, file: SourceFile, recorded: str | None = None) -> Starter:
    """`recorded` is what a session knows of its launches."""
    task = TaskFile(kernel.full_name, f"{kernel.file}:{kernel.line} (SHA-256 {kernel.sha256[:12]})", is_triton=False)
    launches = [
        f"Launched at {site.file}:{site.line}" + (f" with ({', '.join(site.arguments)})" if site.arguments else "")
        for site in kernel.launches[:3]
    ]
    source = file.lines(kernel.first_line, kernel.last_line).split("\n")
    task.definitions.append(comment([*source, "", *launches, *filter(None, [recorded])]).removesuffix("\n#"))
    parameters = [each for each in kernel.parameters if not each.is_constant]
    named = {each.name or f"argument_{number}": each for number, each in enumerate(parameters)}
    body = "\n".join(source).partition("{")[2]
    has_const = any(_is_pointer(each) and _is_const(each) for each in parameters)
    written = [name for name, each in named.items() if _is_output(name, each, body, has_const)]
    outputs = {name: "out" if len(written) == 1 else f"out_{number}" for number, name in enumerate(written)}
    arguments = {name: outputs.get(name) or task.local(name, hiding=outputs.values()) for name in named}
    for name in (each for each in named if each not in outputs):
        task.inputs[arguments[name]] = task.fill_in(f"{name}: {_wanted(named[name])}")
    what = f"writes to {', '.join(outputs)}" if outputs else "computes"
    task.body.append(f"return {task.fill_in(f'what {kernel.name} {what}, in PyTorch, as new tensors')}")
    zeroed = [ours for name, ours in outputs.items() if re.search(rf"atomic\w+\(\s*&?\s*{name}\b", body)]
    if changed := [arguments[name] for name in named if name not in outputs and _stores(name, body)]:
        task.assumptions.append(
            f"The kernel changes {', '.join(changed)} in place. So must Model, with `in_place` in a TOML task."
        )
    return task.finished([str(file.path)], native_candidate(kernel, file, arguments, zeroed))


def _is_pointer(parameter: Parameter) -> bool:
    return (parameter.type or "").count("*") == 1


def _is_const(parameter: Parameter) -> bool:
    return "const" in (parameter.type or "").partition("*")[0].split()


def _stores(name: str, body: str) -> list[str]:
    """The operator of each assignment to one of its elements."""
    return re.findall(rf"\b{name}\s*\[[^;=]*\]\s*([-+*/|&^]?=)(?!=)", body)


def _is_output(name: str, parameter: Parameter, body: str, has_const: bool) -> bool:
    """A pointer that is written and not read. Beside constant ones, any other is taken to be written."""
    if not _is_pointer(parameter) or _is_const(parameter):
        return False
    writes = _stores(name, body).count("=") + len(re.findall(rf"atomic\w+\(\s*&\s*{name}\b", body))
    is_read = len(re.findall(rf"\b{name}\s*\[", body)) > writes
    return not is_read and bool(writes or has_const or re.search(rf"atomic\w+\(\s*{name}\b", body))


def _wanted(parameter: Parameter) -> str:
    kind = parameter.type or ""
    if not _is_pointer(parameter):
        return f"a value for {kind}"
    dtype = _DTYPES.get(_QUALIFIER.sub("", kind))
    return f"a tensor of torch.{dtype}" if dtype else f"a tensor for {kind}"
