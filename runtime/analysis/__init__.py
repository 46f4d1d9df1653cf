"""Reports and explanations of a fitted classifier."""
