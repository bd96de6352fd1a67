"""Where cases come from: case files, built-in suites and policies."""

# How files are read. A run stores this, and resumes with the reading that it began with.
READING = 5
