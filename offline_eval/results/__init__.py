"""How a stored run is read, checked and summarised."""
