"""A run as a page that opens from disk, and as files for other tools."""
