import json

import pytest
from driving import PROGRAMS, TESTS


def variants(report):
    return [variant for kernel in report["kernels"] for variant in kernel["variants"]]


def test_kernels_get_their_op_its_place_and_one_cost(gpu):
    program = PROGRAMS / "op_products.py"
    gpu("run", "--ops", program)
    lines = program.read_text().splitlines()
    flops = {}
    for variant in variants(gpu.report()):
        op = variant["op"]
        if op and op["name"] == "aten.mm" and variant["flops"]:
            assert op["file"] == str(program)
            place = lines[op["line"] - 1].partition("# ")[2], op["module"], op["backward"]
            flops[place] = flops.get(place, 0) + variant["flops"] * variant["calls"]
    rows = {
        ("trained", "Linear", None): 32,
        ("trained", "Linear", "MmBackward0"): 32,
        ("served", "Linear", None): 48,
        ("compiled", None, None): 80,
    }
    assert flops == pytest.approx({place: 3 * 2 * count * 128 * 64 for place, count in rows.items()})


def test_pytorch_behaves_as_it_does_without_a_survey(gpu):
    program = PROGRAMS / "op_scenarios.py"
    outcomes = []
    for options in (["--no-survey"], ["--ops"]):
        # Both start with an empty cache, whose hits and misses they count.
        gpu.environment["TORCHINDUCTOR_CACHE_DIR"] = str(gpu.folder / f"inductor{options[0]}")
        arguments = ["--watch-cpu"] if "STANDIN_LIBRARIES" in gpu.environment else []
        outcomes.append(json.loads(gpu("run", *options, program, *arguments).stdout.splitlines()[-1]))
    plain, watched = outcomes
    assert (plain.pop("is_surveyed")[0], watched.pop("is_surveyed")[0]) == (False, True)
    assert {name: outcome for name, outcome in watched.items() if outcome != plain[name]} == {}


TRAINING = """
    import os, sys, time, torch
    from contextlib import nullcontext

    device, launching = "cuda", nullcontext()
    if "STANDIN_LIBRARIES" in os.environ:
        from standin import eager
        device, launching = "cpu", eager.Launching()
        eager.survey_cpu()
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 32)).to(device)
    optimizer, x, losses = torch.optim.SGD(model.parameters()), torch.randn(128, 64, device=device), []
    with launching:
        for step in range(12):
            loss = model(x).square().mean()  # forward
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item().hex())
            time.sleep(0.03)  # slow
            if step == 0 and os.fork() == 0:
                os._exit(sys.modules["_mage_tui_agent.install"].current.agent.is_surveying)
    print(losses, os.wait()[1])
"""


def test_a_plain_run_explains_the_step_and_changes_no_loss(gpu):
    script = gpu.write("train.py", TRAINING)
    printed = gpu("run", script).stdout
    report, layers = gpu.report(), gpu.report("last", "--group", "layer")["kernels"]
    steps, lines = report["steps"], (gpu.folder / script).read_text().splitlines()
    # The first layer's input needs no gradient.
    assert steps["matmul_flops"] == pytest.approx(2 * 128 * (2 * 64 * 256 + 3 * 256 * 32))
    assert {"forward", "backward", "optimizer"} <= {each["name"] for each in steps["phases"] if each["gpu_us"]}
    assert {"0", "1", "2"} <= {each["name"] for each in layers}
    assert {each["cost_source"] for each in variants(report) if not each["op"] and each["flops"]} <= {
        "extended",
        "estimate",
    }
    slow = f"train.py:{next(number for number, line in enumerate(lines, 1) if '# slow' in line)}"
    assert (report["idle"][0]["cause"], report["idle"][0]["line"], report["findings"][0]["line"]) == (
        "python",
        slow,
        slow,
    )
    assert "Surveyed steps are slower on the host, and are excluded: 1." in str(report)
    assert printed.endswith("] 0\n")
    assert gpu("run", "--no-survey", script).stdout == printed


def test_a_loop_is_surveyed_for_whole_rounds_and_again_when_its_kernels_change(standin):
    script = """
        import time, torch
        from standin import eager
        eager.survey_cpu()
        x = torch.ones(4096)
        with eager.Launching():
            for _ in range(500):
                x.sin().neg()
            surveyor = __import__("sys").modules["_mage_tui_agent.install"].current.agent.surveyor
            assert not surveyor.is_on
            for is_awaited in (True, False):
                while surveyor.is_on != is_awaited:
                    x.exp()
                    time.sleep(0.001)
            x.exp()
    """
    standin("run", standin.write("loops.py", script))
    kernels = standin.report()["kernels"]
    calls = {(k["name"], not v["is_extended"]): v["calls"] for k in kernels for v in k["variants"]}
    assert calls["sin", True] == calls["neg", True] < 200
    assert calls["sin", True] + calls["sin", False] == 500
    assert calls["exp", True] > 1


def test_nearly_all_of_a_transformers_time_has_a_cost(real_gpu):
    real_gpu("run", TESTS.parent / "recordings/transformer.py", "--steps", 10)
    found = variants(real_gpu.report())
    costed_us = sum(each["total_us"] for each in found if each["cost_source"])
    assert costed_us > 0.95 * sum(each["total_us"] for each in found)
    backward = [each["op"] for each in found if each["op"] and each["op"]["backward"]]
    assert {"Linear", "LayerNorm", "GELU", "Block", "Embedding"} <= {op["module"] for op in backward}


@pytest.mark.parametrize(
    "cause",
    ["sys.modules['_mage_tui_agent.survey'].MOST_CALLS = 1000", "agent.recording().link.abandon()"],
    ids=["only the CPU works", "the recorder is gone"],
)
def test_a_survey_that_learns_nothing_ends(standin, cause):
    script = f"""
        import sys, time, torch
        from standin import cuda
        cuda.init()
        agent = sys.modules["_mage_tui_agent.install"].current.agent
        agent.surveyor.begin()
        assert agent.is_surveying
        {cause}
        deadline = time.monotonic() + 10
        while agent.is_surveying and time.monotonic() < deadline:
            torch.ones(2).neg()
        print(agent.is_surveying)
    """
    assert standin("run", standin.write("idle.py", script)).stdout == "False\n"
