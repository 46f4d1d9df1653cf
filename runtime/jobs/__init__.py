"""The work behind the longer commands, built on the public classes."""
