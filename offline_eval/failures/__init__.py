"""Gathers the failures of finished runs, splits them, and replays them."""
