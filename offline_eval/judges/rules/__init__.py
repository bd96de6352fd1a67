"""A sweep's own rules, which hold for every answer beside the judges."""
