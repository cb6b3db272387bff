"""Kaldi nnet3: its files, its networks as ONNX, and its rules for edges and chunks."""
