"""What scripts/gpu-check runs: a sweep on random weights, its figures, and the GPU tests."""
