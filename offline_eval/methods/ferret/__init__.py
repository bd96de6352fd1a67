"""FERRET, and FLIRT and GOAT, the two baselines that start from a policy as it does."""
