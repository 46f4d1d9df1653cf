"""Find and name objects in a grid of patch features, from a few frames with boxes."""
