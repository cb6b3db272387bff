"""ONNX graphs: building, shapes, geometry and passes."""
