"""Seeds that come from names, so that no draw depends on what ran before it."""

import hashlib
import json


def seed_for(*name: str | int) -> int:
    """A 63-bit seed, the same on every machine and in every release."""
    digest = hashlib.sha256(json.dumps(name).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1
