"""The default chat back end, with continuous batching of its own."""
