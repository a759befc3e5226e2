import subprocess
import sys

from driving import PROGRAMS, kernel


def check_launches(cli):
    fused = kernel(cli.report(), "triton_poi_fused_neg_0")
    assert (fused["kind"], fused["source"]["file"]) == ("inductor", str(PROGRAMS / "inductor_kernel.py"))
    called = [each for each in fused["variants"] if each["calls"]]
    seen = [(each["arguments"][0]["shape"], each["calls"], each["median_us"]) for each in called]
    assert seen == [([2, 100], 3, 1.2), ([3, 100], 1, 1.3)]
    assert "XBLOCK" in called[0]["constexprs"]
    return fused


def check_costs(cli):
    called = [each for each in kernel(cli.report(), "triton_poi_fused_neg_0")["variants"] if each["calls"]]
    assert [(each["cost_source"], each["bytes"]) for each in called] == [("exact", 1600), ("exact", 2400)]


def test_the_static_and_the_fast_launcher_give_shapes_and_costs_and_trials_count_apart(standin):
    standin("run", PROGRAMS / "inductor_kernel.py")
    assert check_launches(standin)["autotune_calls"] == 2
    check_costs(standin)
    fill = kernel(standin.report(), "fill<int>")
    assert (fill["calls"], fill["autotune_calls"]) == (0, 2)


def test_profile_triton_finds_launchers_made_before_it(standin):
    command = [sys.executable, PROGRAMS / "inductor_kernel.py", "--then-a-block"]
    subprocess.run(command, env=standin.environment, check=True)
    assert check_launches(standin)["autotune_calls"] == 0


def test_a_kernel_from_inductors_cache_is_costed_from_the_ttir_in_tritons_cache(standin):
    standin("run", PROGRAMS / "inductor_kernel.py", "--pickled")
    check_costs(standin)


def test_inductors_search_and_its_coordinate_descent_are_listed(standin):
    standin("run", PROGRAMS / "inductor_kernel.py", "--descend")
    details = standin.only_session().snapshot_with_details()[1]
    (fused,) = [each for each in details if each.row.name == "triton_poi_fused_neg_0"]
    search, descent = fused.tunings
    assert [trial.duration_ns for trial in search.trials] == [1e6, 1e6]
    # No configuration is faster than another, so the first stays the winner.
    assert search.winner == descent.winner == search.trials[0].config
    assert descent.trials[0] == search.trials[0]
    assert len({trial.config for trial in descent.trials}) > 2
    assert {each.tuning for each in fused.compilations} == {True}
