"""The records and protocols that every layer shares."""
