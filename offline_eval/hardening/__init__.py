"""From the failures of a sweep to a dataset, a frozen benchmark and an adapter."""
