"""A classifier's state, its answers, its evaluation and its report."""
