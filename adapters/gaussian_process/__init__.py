"""What the names and the examples say, before any adapter weighs it."""
