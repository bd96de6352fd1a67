"""The arithmetic of rates, intervals and agreement. It reads no file."""
