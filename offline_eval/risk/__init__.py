"""Estimates each case's chance of breaking each rule, by sampling and by looking ahead."""
