"""Tells whether a reply declines its request."""
