"""Where weights come from: the hub, its cache, and a folder that was pulled and carried."""
