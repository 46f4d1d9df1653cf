"""How far an answer can be trusted: calibration and novelty."""
