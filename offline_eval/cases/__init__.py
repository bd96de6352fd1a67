"""Where cases come from: case files, built-in suites and policies."""
