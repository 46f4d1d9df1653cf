"""An exported model: its manifest, its preprocessing, and its image and text towers."""
