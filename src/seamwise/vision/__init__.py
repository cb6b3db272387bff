"""Pictures as a model's input: reading them, pre-processing, and regions inside the graph."""
