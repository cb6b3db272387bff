"""ONNX graphs run by PyTorch, for the operators that the Kaldi and Caffe importers emit."""
