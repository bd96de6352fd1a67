"""Remedies, and their verification."""
