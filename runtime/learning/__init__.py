"""A classifier's immutable state, and each step that changes it."""
