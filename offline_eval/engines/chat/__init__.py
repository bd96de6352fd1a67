"""What the chat back ends share: prompts, batching and sampling."""
