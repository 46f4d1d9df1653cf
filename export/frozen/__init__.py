"""A bundle as one ONNX file. It needs no torch."""
