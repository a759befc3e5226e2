"""A task for a CUDA or HIP kernel. Its reference has to be written in PyTorch, so that is left to fill in.

The candidate is the kernel's source, with what it uses of its file, and the comment that launches it.
"""

import json
import re
from collections.abc import Mapping, Sequence

from mage_tui.scan.native.outline import outline
from mage_tui.scan.native.preprocessing import Literals, lex
from mage_tui.scan.source_files import SourceFile
from mage_tui.scan.starter.task_file import TaskFile, comment
from mage_tui.scan.starter.tuning_space import Tuning
from mage_tui.scanned import LaunchSite, Parameter, ScannedKernel, Starter, StarterCandidate
from mage_tui.text import printable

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
_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_HEADERS = {"cuda_fp16.h": r"\b(?:__)?half2?\b|__float2half", "cuda_bf16.h": "bfloat16", "cuda_fp8.h": "__nv_fp8"}
_HEADERS |= {"cooperative_groups.h": "cooperative_groups", "mma.h": "wmma"}
_TYPEDEFS = {
    f"{sign[:1]}int{bits}_t": f"{sign or 'signed'} {name}"
    for sign in ("", "unsigned")
    for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long long"))
}
_DECLARED = re.compile(
    r"^(?:[ \t]*#[ \t]*define[ \t]+(\w+)(?:.*\\\n)*.*|(?:static |inline )*const(?:expr)? [\w :]*?(\w+) *=[^;]*;"
    r"|(?:using|namespace) (\w+) *=[^;]*;|typedef [^;{]*?(\w+);"
    r"|(?:template *<.*>\s*)?struct (\w+)[^;{]*\{(?:.*\};|(?s:.*?)^\};))",
    re.MULTILINE,
)
_THREADS = (64, 128, 256, 512, 1024)
_MOST_DEPTH = 8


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


def native_candidate(
    kernel: ScannedKernel, file: SourceFile, arguments: Mapping[str, str], zeroed: Sequence[str]
) -> StarterCandidate | None:
    """`arguments` has the task's name for each parameter. None for a kernel in a string or from a macro."""
    source = file.lines(kernel.first_line, kernel.last_line)
    if kernel.in_string or "__global__" not in source or kernel.name not in source:
        return None
    pieces = _with_what_it_uses(source, kernel, file)
    site = next((each for each in kernel.launches if each.file == kernel.file and each.grid and each.block), None)
    launch = _Launch(kernel, site, file, arguments)
    tuning, body = Tuning(set(_WORD.findall("\n".join([*pieces, *arguments.values()])))), "\n\n".join(pieces)
    gaps: list[str] = []

    def filled(code: str | None, what: str, was: str | None) -> str:
        if code is None:
            gaps.append(printable(what + (f"; {site.file}:{site.line} has {was}" if site and was else "")))
        return code or "FILL_IN"

    threads = launch.python(site.block or "") if site else None
    if site and threads and threads.isdigit():
        own = (site.block or "").strip()
        is_shared = own in _WORD.findall(body) and re.search(
            rf"(?m)^(?:#define|const).*\b{own}\b[ =(]+{threads}\b", body
        )
        # Otherwise the kernel may count on this many threads, as an array in shared memory would.
        if is_shared or ("blockDim" in body and "__shared__" not in body):
            name = tuning.add("threads", int(threads), _THREADS, own if is_shared else None)
            body = body if is_shared else f"#define {name} {threads}\n\n{body}"
            launch.follow(own, threads, name)
            threads = name
    grid = launch.python(site.grid or "") if site else None
    old_grid, old_block = (site.grid, site.block) if site else (None, None)
    sizes = [filled(grid, "the grid", old_grid), filled(threads, "the block", old_block)]
    if site and site.shared_bytes not in (None, "0"):
        sizes.append(filled(launch.python(site.shared_bytes or ""), "the shared bytes", site.shared_bytes))
    callee = kernel.name
    if any(each.is_constant for each in kernel.parameters):
        given = re.fullmatch(r"[\w:]+<((?:\d+|float|double|int|true|false|[, ])+)>", site.callee if site else "")
        callee += f"<{filled(given and given[1], 'the arguments of the template', site.callee if site else None)}>"
    options = {"launch": f"{callee}<<<{', '.join(sizes)}>>>({', '.join(arguments.values())})", "zeroed": list(zeroed)}
    heading = [f"// A candidate, written by `mage-tui scan`: a copy of {printable(f'{kernel.file}:{kernel.line}')}."]
    heading += [f"// Replace FILL_IN with {each}." for each in gaps]
    heading += [f"// mage-tui: {key} = {json.dumps(value)}" for key, value in options.items() if value]
    heading += tuning.comments("//")
    heading += [f"#include <{name}>" for name, sign in _HEADERS.items() if re.search(sign, body)]
    # NVRTC has no standard headers.
    heading += [f"typedef {kind} {name};" for name, kind in _TYPEDEFS.items() if name in _WORD.findall(body)]
    has_headers = bool(re.search(r'#\s*include\s*"', file.text))
    notes = ["The candidate has only what the kernel uses of its own file. Add what comes from headers."] * has_headers
    notes += ["The candidate is compiled as CUDA, so AMD's own built-ins need replacing."] * (kernel.language == "hip")
    return StarterCandidate("\n".join(heading) + f"\n\n{body}\n", ".cu", tuning.searched, tuple(gaps), tuple(notes))


def _with_what_it_uses(source: str, kernel: ScannedKernel, file: SourceFile) -> list[str]:
    """Macros, constants, types and device functions, in the file's order."""
    text, code = file.text, lex(file.text, Literals()).code
    pieces = [
        (text.count("\n", 0, each.start()) + 1, each[each.lastindex or 0], each[0]) for each in _DECLARED.finditer(text)
    ]
    for function in outline(code).functions:
        head = code[function.start : function.body_start]
        if "__device__" in head and not function.is_method:
            first = code.count("\n", 0, function.body_start - len(head.lstrip())) + 1
            pieces.append((first, function.name, file.lines(first, code.count("\n", 0, function.end) + 1)))
    pieces = [each for each in pieces if not kernel.first_line <= each[0] <= kernel.last_line]
    chosen = [(kernel.first_line, kernel.name, source)]
    for _, _, used in chosen:
        words = set(_WORD.findall(used))
        chosen += [each for each in pieces if each[1] in words and each not in chosen]
    return [piece for _, _, piece in sorted(chosen)]


class _Launch:
    """Puts the C++ of a launch site into Python, in terms of the task's inputs."""

    def __init__(
        self, kernel: ScannedKernel, site: LaunchSite | None, file: SourceFile, arguments: Mapping[str, str]
    ) -> None:
        self._before = file.lines(1, site.line) if site else ""
        scalars = {each.name for each in kernel.parameters if "*" not in (each.type or "")}
        pairs = zip((site and site.arguments) or (), arguments.items(), strict=False)
        self._known = {passed.strip(): ours for passed, (name, ours) in pairs if name in scalars}
        self._literal: tuple[str, str] | None = None

    def follow(self, written: str, value: str, constant: str) -> None:
        """Makes what depends on the block's size depend on this constant."""
        self._known[written] = constant
        self._literal = value, constant

    def python(self, code: str, depth: int = 0) -> str | None:
        code = code.strip()
        if code in self._known and not code.isdigit():
            return self._known[code]
        code = re.sub(r"sizeof\((?:float|int)\)", "4", code).replace("sizeof(double)", "8")
        code = re.sub(r"\b(\d+)[uUlL]+\b", r"\1", code)
        if depth > _MOST_DEPTH or not re.fullmatch(r"[\w\s+\-*/%(),]+", code):
            return None
        if self._literal:
            size, constant = self._literal
            code = re.sub(rf"\(([^()]+?) *\+ *{int(size) - 1}\) */ *{size}\b", rf"cdiv(\1, {constant})", code)
        parts = {word: self._word(word, depth) for word in _WORD.findall(code)}
        if None in parts.values():
            return None
        if code in parts:
            return parts[code]
        grouped = {word: part if re.fullmatch(r"\w+", part or "") else f"({part})" for word, part in parts.items()}
        return " ".join(_WORD.sub(lambda word: grouped[word[0]] or "", code.replace("/", "//")).split())

    def _word(self, word: str, depth: int) -> str | None:
        if word in self._known or word in ("dim3", "min", "max", "cdiv", *(self._literal or ())):
            return self._known.get(word, word)
        definition = rf"#define +{word} +(.+)|\bdim3 +{word} *(\([^;]*\));|\b{word} *=(?!=)([^;]+);"
        given = list(re.finditer(definition, self._before))
        if not given or re.search(rf"\b{word}(?:\.\w)? *[-+*/]?=(?!=)", self._before[given[-1].end() :]):
            return None
        last = given[-1]
        inner = re.fullmatch(r"\((\w+)\)", last[2] or "")
        return self.python(inner[1] if inner else last[1] or last[3] or f"dim3{last[2]}", depth + 1)
