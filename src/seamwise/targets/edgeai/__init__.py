"""Today's TIDL, which takes ONNX through ONNX Runtime."""
