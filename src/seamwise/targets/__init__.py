"""Checking a model for TI's TIDL, and rewriting it to fit."""
