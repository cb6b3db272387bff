"""Kaldi's ways of storing things: tokens, matrices, archives, pipes and option files."""
