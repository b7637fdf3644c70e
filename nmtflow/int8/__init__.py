"""Fast decoding on a CPU: a model's own code is recorded once, then run by compiled kernels on int8 weights."""
