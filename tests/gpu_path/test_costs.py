"""Costs and listings, from a launch through the worker to the session."""

import pytest
from driving import PROGRAMS, kernel

from mage_tui.recorder.costing import OUT_OF_TIME


def values(variant):
    return {argument["name"]: argument["value"] for argument in variant["arguments"]}


def test_each_of_a_thousand_shapes_has_its_own_cost_or_the_reason_why_not(gpu):
    gpu("run", PROGRAMS / "costed.py", "shapes")
    variants = kernel(gpu.report(), "double")["variants"]
    assert sorted(int(values(each)["n"]) for each in variants) == list(range(48, 48001, 48))
    counted = [each for each in variants if each["cost_note"] != OUT_OF_TIME.note]
    assert counted
    for variant in counted:
        count = int(values(variant)["n"])
        # A mask saves the memory traffic of a block's last lanes, but not their arithmetic.
        assert (variant["flops"], variant["bytes"]) == (count + -count % 256, 8 * count), variant


def test_a_growing_length_keeps_its_cost_beside_a_seed_and_its_listings_point_into_the_source(gpu):
    gpu("run", PROGRAMS / "costed.py", "growing")
    decode = kernel(gpu.report(), "decode")
    moved = {int(values(each)["length"]): each["bytes"] for each in decode["variants"]}
    assert moved == {length: 256 * (length + 1) for length in range(1, 201)}
    assert sum(values(each)["seed"] is None for each in decode["variants"]) == 200 - 16
    assert (decode["cost_source"], decode["bytes"]) == ("exact", 256 * 101.5)

    session = gpu.only_session()
    variant = next(metric.variant for metric in session.metrics() if metric.kernel_name == "decode")
    source = (PROGRAMS / "costed.py").read_text().splitlines()
    listings = {listing.language: listing for listing in session.listings(variant)}
    for language, load in (("ttir", "tt.load"), ("ttgir", "tt.load"), ("ptx", "ld.global")):
        listing = listings[language]
        lines = zip(listing.text.split("\n"), listing.source_lines, strict=True)
        assert {"tl.load" in source[number - 1] for line, number in lines if load in line} == {True}
        assert ".py" not in listing.text


@pytest.mark.usefixtures("descriptors")
def test_descriptors_are_told_apart_by_shape_and_strides(gpu):
    gpu("run", PROGRAMS / "costed.py", "descriptors")
    copy = kernel(gpu.report(), "copy_tiles")
    moved = {tuple(each["arguments"][0]["shape"]): each["bytes"] for each in copy["variants"]}
    assert moved == {(rows, 32): 2 * rows * 32 * 4 for rows in (64, 40, 24)}
    assert (copy["calls"], copy["cost_source"]) == (5, "exact")


def test_inductors_kernels_have_costs_with_a_cold_and_a_warm_cache(real_gpu):
    script = """
        import torch
        x = torch.ones(1000, 300, device="cuda")
        compiled = torch.compile(lambda x: x * x)
        for _ in range(3):
            compiled(x)
    """
    real_gpu.environment["TORCHINDUCTOR_CACHE_DIR"] = str(real_gpu.folder / "inductor")
    del real_gpu.environment["TRITON_CACHE_DIR"]
    for _ in ("cold", "warm"):
        real_gpu("run", real_gpu.write("square.py", script))
        report = real_gpu.report()
        (fused,) = [each for each in report["kernels"] if each["kind"] == "inductor"]
        assert (fused["cost_source"], fused["bytes"]) == ("exact", 2_400_000)
        assert fused["flops"] == pytest.approx(300_000, rel=0.01)


def test_a_kernel_without_ttir_gets_the_estimate(gpu):
    gpu.environment.update(TRITON_STORE_BINARY_ONLY="1", TRITON_CACHE_DIR=str(gpu.folder / "triton"))
    gpu("run", PROGRAMS / "described.py")
    report = gpu.report()
    seeded = kernel(report, "seeded")
    assert (seeded["calls"], seeded["cost_source"], seeded["bytes"], seeded["bound"]) == (40, "estimate", 256, None)
    assert kernel(report, "axpy")["cost_source"] == "declared"
