"""Stands in for nsys or ncu, by the name that it is called by. It runs the program, and hands back a real capture.

`mode` in its folder chooses a failure, and `card` renames ncu's GPU. Each command line is added to `calls` there.
"""

import csv
import json
import re
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

FOLDER, TOOL, WORDS = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
MODE = (FOLDER / "mode").read_text() if (FOLDER / "mode").exists() else ""
NSYS_MAGIC, NCU_MAGIC = b"NVIDIA Tegra Profiler Report 1.\n", b"NVR\0"
SOFTMAX = (
    "_ZN2at6native43_GLOBAL__N__b6de9c8c_10_SoftMax_cu_9f978f6322cunn_SoftMaxForwardRegIN3c108BFloat16EfS4_NS1_22"
    "SoftMaxForwardEpilogueElLi4EEEvPT1_PKT_T3_"
)
"""Its symbol, as the nsys sample has it."""
REFUSAL = "ERR_NVGPUCTRPERM - The user does not have permission to access NVIDIA GPU Performance Counters"


def option(name, default=None):
    joined = next((word.partition("=")[2] for word in WORDS if word.startswith(f"{name}=")), default)
    return WORDS[WORDS.index(name) + 1] if name in WORDS else joined


def run_program(last_option):
    if MODE == "no driver":
        sys.exit("==ERROR== Nsight Compute failed to connect to the CUDA driver (stub libcuda.so[.1] on path?).")
    subprocess.run(WORDS[WORDS.index(last_option) + 2 :], stdin=subprocess.PIPE)
    return Path(option(last_option).replace("%%", "%"))


def contents(path, magic):
    data = Path(path).read_bytes()
    if not data.endswith(b"END"):
        sys.exit("==ERROR== Failed to load report file." if TOOL == "ncu" else "Exportation error: magic mismatch.")
    return data[len(magic) : -3]


def nsys():
    if WORDS[0] == "export":
        Path(option("--output")).write_bytes(contents(WORDS[-1], NSYS_MAGIC))
        return
    print("Collecting data...", flush=True)
    report = run_program("--output")
    print("Generating 'report.qdstrm'", flush=True)
    if MODE == "no importer":
        report.with_suffix(".qdstrm").write_bytes(b"raw")
        return
    report.write_bytes((FOLDER / "mixed.nsys.sqlite").read_bytes())
    if MODE == "empty":
        with closing(sqlite3.connect(report)) as connection:
            connection.executescript("DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL; DROP TABLE CUPTI_ACTIVITY_KIND_MEMCPY")
    report.write_bytes(NSYS_MAGIC + report.read_bytes() + (b"" if MODE == "cut off" else b"END"))


def ncu():
    if "--import" in WORDS:
        rows = json.loads(contents(option("--import"), NCU_MAGIC))
        csv.writer(sys.stdout, quoting=csv.QUOTE_ALL).writerows(rows)
        return
    with (FOLDER / "mixed.ncu-raw.csv").open() as file:
        titles, units, *rows = csv.reader(file)
    seen, chosen = Counter(), []
    skip, count = int(option("--launch-skip", 0)), int(option("--launch-count", 1000))
    print("==PROF== Connected to process 839 (python3.12)")
    for row in rows:
        if (FOLDER / "card").exists():
            row[titles.index("device__attribute_display_name")] = (FOLDER / "card").read_text()
        row[4] = SOFTMAX if "SoftMax" in row[4] else row[4]
        if MODE != "refused" and re.search(option("--kernel-name", "regex:").removeprefix("regex:"), row[4]):
            seen[group := tuple(row[7:9]) if "per-launch-config" in WORDS else None] += 1
            if skip < seen[group] <= skip + count:
                chosen.append(row)
                print(f'==PROF== Profiling "{row[4]}" - {row[0]}: 0%....50%....100% - 17 passes')
    print(f"==ERROR== {REFUSAL}" if MODE == "refused" else "", flush=True)
    report = run_program("--export")
    if MODE == "fault":
        print("==ERROR== An error was reported by the driver:\n==ERROR== LaunchFailed")
    if chosen:
        report.write_bytes(NCU_MAGIC + json.dumps([titles, units, *chosen]).encode() + b"END")
    else:
        print("==WARNING== No kernels were profiled.")


with (FOLDER / "calls").open("a") as calls:
    print(json.dumps([TOOL, *WORDS]), file=calls)
if "--version" in WORDS:
    print("NVIDIA Nsight Systems version 2025.3.1.0" if TOOL == "nsys" else "Version 2025.3.1.0 (build 1)")
elif "--help" in WORDS:
    print("--cuda-graph-trace= --wait= --discard-environment=" if TOOL == "nsys" else "--config-file per-launch-config")
elif WORDS == ["-z"]:
    print(FOLDER / "nsys-config.ini")
else:
    {"nsys": nsys, "ncu": ncu}[TOOL]()
