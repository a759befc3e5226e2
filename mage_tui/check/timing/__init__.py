"""Times several ways of doing one thing, fairly, and says how sure the comparison is.

A sampler is whatever can time calls. For a GPU, `check/workers/device_clock.py` gives one.
"""
