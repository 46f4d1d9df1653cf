"""Choices that the examples make for the user: how deep a tower, and what to label next."""
