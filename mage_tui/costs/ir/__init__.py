"""The FLOPs and bytes of a Triton launch, from its TTIR. `launch_cost.cost_of` is the way in.

`accesses` runs the kernel once on symbols, so each address and mask becomes a formula in program ids, loop counters
and lanes. `spaces` simplifies those, `points` counts them, and `footprint` measures the union of what they touch.
"""
