"""The FLOPs and bytes of PyTorch's ops, from their shapes. `op.op_of` is the way in."""
