"""One file for each way to run a candidate, which names its `base.Backend` as BACKEND. `traits.py` lists them."""
