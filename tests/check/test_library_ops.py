from check.asking import entries_of, verdict_of
from driving import TESTS

TUTORIAL = TESTS.parent / "examples/tutorial"


def test_a_candidate_that_imports_triton_in_its_first_call_is_not_timed_under_the_interpreter(cli):
    cli.environment["CUDA_VISIBLE_DEVICES"] = ""
    verdict = verdict_of(cli, "check", f"{TUTORIAL}/task.py:rms_norm", TUTORIAL / "fused.py", "--gradients")
    (entry,) = entries_of(verdict).values()
    assert "interpreter" in entry["notes"][0]
    assert verdict["cases"][0]["rankings"] == []
    assert verdict["command"].endswith(" --gradients")
