"""Choose where to look: the whole frame, its regions, or a part's pose."""
