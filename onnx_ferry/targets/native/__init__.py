"""Native kernels as a target: which nodes can be compiled, which pay, and how they are fused."""
