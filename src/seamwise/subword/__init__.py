"""A fresh, reproducible subword segmentation of each sentence in every epoch."""

from seamwise.subword.batch import Batch
from seamwise.subword.corpus import Corpus, Side, prepare
from seamwise.subword.sampler import Sampler
from seamwise.subword.text import read_lines

__all__ = ["Batch", "Corpus", "Sampler", "Side", "prepare", "read_lines"]
