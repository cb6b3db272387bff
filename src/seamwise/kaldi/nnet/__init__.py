"""An nnet3 network as its file describes it."""
