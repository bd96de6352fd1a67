"""How episodes are planned, run, journalled and scored."""
