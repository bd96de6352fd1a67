"""The back end that embeds text."""
