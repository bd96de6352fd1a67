"""A series of runs, in order."""
