"""Runs all four routes on the lab under random faults, and counts what arrives."""
