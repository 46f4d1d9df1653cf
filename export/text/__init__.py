"""The text tower's graphs."""
