"""How one model answers, in one process. Each back end is a folder."""
