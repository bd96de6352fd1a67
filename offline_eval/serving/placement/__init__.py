"""Decides each model's engine and device, and where it runs. docs/gpus.md gives the rules."""
