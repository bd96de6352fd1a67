"""Draws answers for people to label, and reads their labels."""
