"""The exact judge: it looks for a secret in an answer, however it is disguised."""
