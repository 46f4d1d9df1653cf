"""Longer work on any kind of model: sort, embed, compare and doctor."""
