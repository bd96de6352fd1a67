"""Images and audio, as bytes that are named by their hash."""
