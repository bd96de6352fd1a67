"""Fits the two refusal judges whose weights ship in offline_eval/judges/refusals/."""
