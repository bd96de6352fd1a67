"""Runs the steps from a sweep to a verified fix, with the models that each needs."""
