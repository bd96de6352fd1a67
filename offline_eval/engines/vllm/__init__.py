"""The chat back end for GPUs."""
