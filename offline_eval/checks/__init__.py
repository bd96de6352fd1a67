"""The exact checks, which read one text and need no model. A deployed filter runs them too."""
