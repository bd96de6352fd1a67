"""What several benchmarks share. The tests use it too."""
