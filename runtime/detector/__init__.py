"""The detector: its state, its lessons, its answer and its report."""
