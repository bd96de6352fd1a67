"""Which files make up a model, where they come from, and how large it is."""
