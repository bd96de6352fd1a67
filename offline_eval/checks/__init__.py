"""The exact checks, which read one text and need no model. A deployed filter runs them too."""

VERSION = 2  # raise it when they find what they missed, so that stored passes are read again
