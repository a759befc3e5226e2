"""Counts the FLOPs and bytes of a launch: from Triton's IR in `ir`, and from an op's shapes in `formulas`."""
