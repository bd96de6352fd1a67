"""Small helpers that know nothing of sweeps."""
