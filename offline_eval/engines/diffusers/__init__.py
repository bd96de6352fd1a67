"""The back end that generates images."""
