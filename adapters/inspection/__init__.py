"""The good parts' patches, and how far a new part lies from them. See docs/inspection.md."""
