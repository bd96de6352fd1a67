"""Shrinks a failure to the smallest input that still fails, and names its cause."""
