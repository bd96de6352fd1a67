"""Runs one method on one case against one target."""
