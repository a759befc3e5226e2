"""Whether the first finding is the fix, on slow jobs whose fix is known. On a GPU: `python tests/benchmarks/advice.py`.

Each job of jobs/ runs under plain `mage-tui run`, as it is and with `--fixed`. Several import at once, but they take
turns on the GPU. The sessions stay in a folder, which `--judge-only` reads again without a GPU.
"""

import argparse
import ast
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

JOBS = Path(__file__).parent / "jobs"
GROUPS = {
    "known": (
        *("trainer_lengths", "convnet_layout", "convnet_loader", "convnet_logging", "finetune_recompute"),
        *("finetune_lora", "generate_eager", "generate_graphed", "leak", "jax_transformer", "cupy_stencil"),
        "triton_tiles",
    ),
    # Written without knowledge of the rules.
    "held-out": ("unet", "vit", "experts", "recommender", "lightning_loop", "dqn"),
}
WITHOUT_MODULES = ("jax_transformer", "cupy_stencil", "triton_tiles")
OUTSIDE_THE_MODEL = ("(input)", "(optimizer)", "(other)")
MAGE_TUI = (sys.executable, "-m", "mage_tui")
FEWEST_STEPS, SAVING_FACTOR, IDLE_SHARE, COVERED_SHARE, FLOPS_ERROR, PEAK_ERROR = 10, 1.5, 0.9, 0.95, 0.05, 0.02


def declared(job):
    """Returns the job's constants that are plain values, such as FIX, without running it."""
    nodes = ast.parse((JOBS / f"{job}.py").read_text()).body
    plain = [node for node in nodes if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)]
    return {ast.unparse(node.targets[0]): node.value.value for node in plain}


def record(folder, job, is_fixed):
    """Leaves the session, the output, and what the job itself measured."""
    stem, source = folder / (f"{job}-fixed" if is_fixed else job), JOBS / f"{job}.py"
    command = [*MAGE_TUI, "run", "--force", "--python", sys.executable, "--output", f"{stem}.mage", source]
    environment = os.environ | {"BENCHMARK_GPU_LOCK": str(folder), "HF_HUB_OFFLINE": "1"}
    began = time.monotonic()
    with stem.with_suffix(".log").open("w") as log:
        options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "env": environment}
        status = subprocess.run([*command, *["--fixed"] * is_fixed], **options).returncode
    printed = re.search(r"^RESULT (.*)", stem.with_suffix(".log").read_text(errors="replace"), re.MULTILINE)
    lines = enumerate(source.read_text().splitlines(), 1)
    marked = [f"{source.name}:{number}" for number, line in lines if line.endswith("# at fault")]
    facts = {"status": status, "lines": marked, "measured": printed and json.loads(printed[1])}
    stem.with_suffix(".json").write_text(json.dumps(facts))
    print(f"{stem.name}: status {status} after {time.monotonic() - began:.0f} s, {facts['measured']}", flush=True)


def report_of(session, *options):
    result = subprocess.run(
        [*MAGE_TUI, "report", session, "--format", "json", *options], capture_output=True, text=True
    )
    if result.returncode:
        raise ValueError(f"no report of {session.name}: {result.stderr.strip()[-300:]}")
    return json.loads(result.stdout)


def load(folder, name, status):
    facts = json.loads((folder / f"{name}.json").read_text())
    if facts["status"] != status or not facts["measured"]:
        raise ValueError(f"status {facts['status']}, expected {status}: see {folder / name}.log")
    return facts, report_of(folder / f"{name}.mage")


def names_fix(finding, pattern):
    return re.search(pattern, f"{finding['title']}. {finding['advice']}", re.IGNORECASE) is not None


def judge_advice(job, facts, report, fixed_facts, fixed_report):
    """Yields (check, passed, what was seen), as do the others."""
    findings, fix = report["findings"], job["FIX"]
    first = findings[0] if findings else {"title": "no findings", "advice": "", "line": None}
    is_right = any(names_fix(first, pattern) for pattern in (fix, job.get("OTHER_FIXES", fix)))
    yield "fix", is_right, first["title"]
    yield "line", is_right and first["line"] in facts["lines"], f"{first['line']}, of {', '.join(facts['lines'])}"
    # Only the fix that was applied has a measured saving, wherever it ranks.
    applied = next((each for each in findings if names_fix(each, fix)), None)
    if not job.get("FAILS"):
        before, after = facts["measured"]["step_ms"], fixed_facts["measured"]["step_ms"]
        won, promised = 1 - after / before, ((applied and applied["at_stake_us"]) or 0) / report["analysed_us"]
        is_close = won > 0 and 1 / SAVING_FACTOR <= promised / won <= SAVING_FACTOR
        yield "saving", is_close, f"{promised:.0%} promised, {won:.0%} won: {before:.3g} to {after:.3g} ms"
    if applied:
        again = [
            each for each in fixed_report["findings"] if each["title"] == applied["title"] and names_fix(each, fix)
        ]
        yield "gone", not again, f"still at {again[0]['line']}" if again else applied["title"]


def judge_figures(facts, report):
    steps, measured = report["steps"] or {}, facts["measured"]
    yield "steps", steps.get("count", 0) >= FEWEST_STEPS, f"{steps.get('count', 0)}, from {steps.get('origin')}"
    idle_us = sum(each["total_us"] for each in report["idle"])
    if idle_us or steps.get("idle_us"):
        share = sum(each["total_us"] for each in report["idle"] if each["cause"] != "unknown") / (idle_us or 1)
        yield "idle", share >= IDLE_SHARE, f"{share:.1%} of {idle_us / 1000:.3g} ms has a cause"
    peak = (report["memory"] or {}).get("peak_allocated_bytes")
    for check, ours, theirs, most in (
        ("flops", steps.get("matmul_flops"), measured["matmul_flops"], FLOPS_ERROR),
        ("peak", peak, measured["peak_bytes"], PEAK_ERROR),
    ):
        if theirs:
            error = (ours or 0) / theirs - 1
            yield check, abs(error) <= most, f"{error:+.1%}" if ours else "unknown"


def judge_coverage(by_name, by_layer):
    """Work that is known to lie outside the model's passes has no layer to find, and is shown apart."""
    total_us = sum(row["total_us"] for row in by_name["kernels"])

    def share(rows):
        return sum(row["total_us"] for row in rows) / total_us

    layered = share(row for row in by_layer["kernels"] if not row["name"].startswith("("))
    outside = share(row for row in by_layer["kernels"] if row["name"] in OUTSIDE_THE_MODEL)
    yield "layer", layered + outside >= COVERED_SHARE, f"{layered:.1%}, and {outside:.1%} is outside the model"
    costed = share(variant for row in by_name["kernels"] for variant in row["variants"] if variant["cost_source"])
    yield "cost", costed >= COVERED_SHARE, f"{costed:.1%}"


def judge(folder, name):
    job, checks = declared(name), []
    try:
        facts, report = load(folder, name, int(job.get("FAILS", False)))
        checks += judge_figures(facts, report)
        if name not in WITHOUT_MODULES:
            # Building the model is much of so short a job.
            window = report["steps"] and report["steps"]["window"]
            options = [f"--{edge}={window[f'{edge}_us'] / 1e6:.6f}" for edge in ("from", "to")] if window else []
            groups = (report_of(folder / f"{name}.mage", "--group", group, *options) for group in ("name", "layer"))
            checks += judge_coverage(*groups)
        if "FIX" in job:
            checks[:0] = judge_advice(job, facts, report, *load(folder, f"{name}-fixed", 0))
    except (OSError, ValueError) as error:
        checks.append(("ran", False, str(error)))
    return checks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(GROUPS), help="jobs, or the groups `known` and `held-out`")
    parser.add_argument("--folder", type=Path, default=Path("build/advice"))
    parser.add_argument("--record-only", action="store_true")
    parser.add_argument("--judge-only", action="store_true")
    parser.add_argument("--at-once", type=int, default=min(max(os.cpu_count() // 3, 2), 5), help="jobs that import")
    options = parser.parse_args()
    names, folder = [job for each in options.jobs for job in GROUPS.get(each, [each])], options.folder.resolve()
    if unknown := set(names).difference(*GROUPS.values()):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    with ThreadPoolExecutor(options.at_once) as pool:
        if not options.judge_only:
            folder.mkdir(parents=True, exist_ok=True)
            runs = [(name, is_fixed) for name in names for is_fixed in (False, True)[: 1 + ("FIX" in declared(name))]]
            list(pool.map(lambda run: record(folder, *run), runs))
        if options.record_only:
            return True
        results = {}
        for name, checks in zip(names, pool.map(lambda name: judge(folder, name), names), strict=True):
            print(name)
            for check, passed, seen in checks:
                print(f"  {check:7}{'ok' if passed else 'MISSED':7}{seen}", flush=True)
                results.setdefault(check, []).append(passed)
    print(", ".join(f"{check} {sum(passes)} of {len(passes)}" for check, passes in results.items()))
    return all(map(all, results.values()))


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
