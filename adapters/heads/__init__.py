"""A file for each adapter, and their registry."""
