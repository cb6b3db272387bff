"""Layers over time and frequency, and stacks of them under the four rules for time."""
