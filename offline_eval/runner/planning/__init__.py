"""Checks a sweep, lays out its episodes, and records what it is."""
