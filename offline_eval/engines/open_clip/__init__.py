"""The back end that embeds texts and images in one space."""
