"""Running graphs on ONNX Runtime. Nothing here imports onnx-ir, which is slow to load."""
