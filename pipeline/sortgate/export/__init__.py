"""The ONNX graph that ships, and published bundles."""
