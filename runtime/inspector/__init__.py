"""An inspector's state, and how it reads, judges, draws and reports on parts."""
