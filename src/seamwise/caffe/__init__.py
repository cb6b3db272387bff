"""Caffe models: the schema, reading and writing files, and each layer as ONNX."""
