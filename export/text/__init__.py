"""The text tower's graphs, and the prompts for "something else"."""
