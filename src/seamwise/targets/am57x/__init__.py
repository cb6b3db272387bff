"""TIDL on the AM57x parts, which import Caffe."""
