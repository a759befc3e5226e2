"""One file for each way to run a candidate. Each names its subclass of `base.Backend` as BACKEND."""
