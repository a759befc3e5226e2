"""What the commands say of sampled sessions."""

import csv
import json

import pytest
from sampling.jobs import STEP, STEP_NS, Job, save


@pytest.fixture
def sampled(cli):
    return save(cli.folder / "sampled.mage", Job().sampled(), budget=0.02)


@pytest.mark.parametrize("form", ["table", "markdown", "html"])
def test_reports_mark_estimates_and_tell_their_limits(cli, sampled, form):
    words = " ".join(cli("report", sampled, "--format", form).stdout.replace("\\", "").split())
    for each in ("~11,300", "~565 ms", "15% of the time in 6 windows", "Nothing before 150 ms was recorded", "5.1%"):
        assert each in words
    assert "above the budget of 2%" in words
    assert "25.0%" in words
    assert "~25.0%" not in words
    assert "~50.0 µs" not in words


def test_json_and_csv_flag_estimates(cli, sampled):
    report = json.loads(cli("report", sampled, "--format", "json").stdout)
    session, add = report["session"], report["kernels"][1]
    assert [session["sampled_share"], session["overhead_share"]] == pytest.approx([900 / 5950, 300 / 5900])
    assert (session["overhead_basis"], session["sampling"]["calls_interval"]) == ("measured", [16950, 16950])
    assert (add["calls"], add["is_sampled"], add["total_us_interval"]) == (11300, True, [565_000, 565_000])
    assert (report["steps"]["count"], report["steps"]["recorded"]) == (5648, 600)
    rows = list(csv.DictReader(cli("report", sampled, "--format", "csv").stdout.splitlines()))
    assert (rows[1]["calls"], rows[1]["is_sampled"]) == ("11300", "true")


def test_a_full_recording_has_no_estimates(cli):
    report = json.loads(cli("report", save(cli.folder / "full.mage", Job().run(50)), "--format", "json").stdout)
    assert [report["session"][key] for key in ("sampled_share", "sampling", "overhead_basis")] == [1, None, "estimated"]
    assert [report["kernels"][0][key] for key in ("calls", "is_sampled", "calls_interval")] == [50, False, None]


def test_without_a_baseline_the_overhead_is_called_a_lower_bound(cli):
    words = " ".join(cli("report", save(cli.folder / "a.mage", Job(has_baseline=False).sampled())).stdout.split())
    assert "overhead ≥5.0%" in words
    assert "a lower bound, since some cost stays" in words


def test_pauses_are_not_time_between_the_steps_of_a_range(cli, sampled):
    full = save(cli.folder / "full.mage", Job().run(600))
    printed = cli("diff", full, sampled, "--range", "work").stdout
    assert "step" in printed
    assert "time between steps" not in " ".join(printed.split())


def test_the_list_of_sessions_has_lower_bounds(cli, tmp_path):
    save(tmp_path / "home/sessions/20260101-000000-aaaa.mage", Job().sampled())
    assert "≥1,800" in cli("list").stdout


def whole(progress, **step):
    """It also has a warm-up and stalls, which no window of the sampled job meets."""
    job = Job(progress=progress).run(3, [("set_up", 90_000)], 100 * STEP_NS, is_step=False)
    for _ in range(10):
        job.run(199, **step).run(1, **step | {"step_ns": 100 * STEP_NS})
    return job


@pytest.mark.parametrize("progress", ["steps", "allocations"])
def test_a_sampled_run_and_a_full_one_of_one_job_pass_the_gate_both_ways(cli, progress):
    paths = save(cli.folder / "a.mage", whole(progress)), save(cli.folder / "b.mage", Job(progress=progress).sampled())
    for old, new in (paths, paths[::-1]):
        found = json.loads(cli("diff", old, new, "--fail-above", "2", "--format", "json").stdout)
        assert {each["name"]: each["verdict"] for each in found["kernels"]} == {"matmul": "noise", "add": "noise"}
        assert [found["old"]["is_sampled"], found["new"]["is_sampled"]] == [old == paths[1], new == paths[1]]


@pytest.mark.parametrize("progress", ["steps", "allocations"])
@pytest.mark.parametrize("kernels", [(("matmul", 600), *STEP[1:]), (*STEP, ("copy", 300))])
def test_a_regression_fails_the_gate_whichever_run_is_sampled(cli, progress, kernels):
    worse = {"kernels": kernels, "step_ns": 1.3 * STEP_NS}
    pairs = (
        (whole(progress), Job(progress=progress).sampled(**worse)),
        (Job(progress=progress).sampled(), whole(progress, **worse)),
    )
    for number, (old, new) in enumerate(pairs):
        paths = save(cli.folder / f"old{number}.mage", old), save(cli.folder / f"new{number}.mage", new)
        words = cli("diff", *paths, "--fail-above", "10", status=1).stdout
        assert "run was sampled" in words
        assert ("~" in words) == (progress != "steps")
