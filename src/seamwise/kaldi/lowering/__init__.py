"""From an nnet3 network to an ONNX graph: first a plan of times, then the operators."""
