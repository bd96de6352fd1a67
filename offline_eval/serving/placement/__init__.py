"""Decides each model's engine and device, and where it runs. docs/hosting.md gives the rules."""
