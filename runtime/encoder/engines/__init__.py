"""Run ONNX graphs: devices, sessions and threads."""
