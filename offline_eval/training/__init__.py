"""Safety datasets, and the LoRA adapters that are trained on them."""
