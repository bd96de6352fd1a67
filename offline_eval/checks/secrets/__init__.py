"""Looks for a secret in an answer, however it is disguised."""
