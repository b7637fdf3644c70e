"""Triton kernels. `nmtflow.ops.cuda` launches them, and each has a PyTorch reference in `nmtflow.ops`."""
