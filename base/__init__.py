"""Errors, limits and array types: what every other folder needs."""
