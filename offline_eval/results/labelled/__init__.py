"""How people's stored labels change what a run counts."""
