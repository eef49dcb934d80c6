"""Runs Penstock beside its peers on the same data and cores, checks each output, and reports the ratios."""
