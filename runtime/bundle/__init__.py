"""Encoders and bundles on disk, safe against crashes and other writers."""
