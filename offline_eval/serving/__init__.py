"""Where each model runs, and what happens if it dies. Only this package knows Ray."""
