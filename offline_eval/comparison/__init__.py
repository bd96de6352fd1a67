"""Compares two runs, the targets of one run, and a series of runs."""
