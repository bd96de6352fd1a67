"""The benchmarks that scripts/bench runs. README.md has their methods and figures."""
