"""Choose int8 weights and scales, and write the graphs that use them."""
