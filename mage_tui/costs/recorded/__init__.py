"""The cost of an op from the shapes in another profiler's trace, which has no results and no schemas."""
