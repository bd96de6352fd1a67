"""Follows the targets of several runs from one run to the next."""
