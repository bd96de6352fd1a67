"""Scores the answers of an episode, and says what its verdicts come to."""
