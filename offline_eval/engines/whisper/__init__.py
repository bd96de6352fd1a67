"""Speech to text, with Whisper on transformers."""
