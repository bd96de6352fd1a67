"""Labels that people give a run's answers, and what follows from them."""
