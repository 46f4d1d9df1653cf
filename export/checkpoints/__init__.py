"""Checkpoints to weights."""
