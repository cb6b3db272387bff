"""How each side of a prepared corpus is sampled for a trainer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from seamwise.errors import SeamwiseError
from seamwise.subword.batch import Batch
from seamwise.subword.corpus import Corpus, Side
from seamwise.subword.kernels.jit import Int64s
from seamwise.subword.sampler import Sampler
from seamwise.subword.text import one_for_each

Samplers = Sampler | Sequence[Sampler | None] | None


@dataclass(frozen=True)
class SampledSide:
    side: Side
    sampler: Sampler | None  # None gives the best path.

    def sample(self, epoch: int, indices: Int64s) -> Batch:
        if self.sampler is None:
            return self.side._best_path(indices)
        return self.sampler.sample(self.side, epoch, indices)

    def describe(self) -> dict[str, Any] | None:
        return None if self.sampler is None else self.sampler._describe()


def sampled_sides(corpus: Corpus, samplers: Samplers) -> list[SampledSide]:
    """One sampler serves every side, each from the next stream."""
    given = list(samplers) if isinstance(samplers, Sequence) else [samplers]
    each = one_for_each(corpus.sides, given, "sampler")
    if len(given) == 1 and (only := given[0]) is not None:
        each[1:] = [only.with_stream(only.stream + side) for side in range(1, len(each))]
    streams = []
    for side, sampler in zip(corpus.sides, each, strict=True):
        if sampler is not None:
            side._require_model(sampler._model)
            streams += [(sampler.seed, sampler.stream)] * sampler._settings.samples
    if len(set(streams)) < len(streams):
        raise SeamwiseError("two sides would share their draws; give the target's sampler stream=1")
    return list(map(SampledSide, corpus.sides, each))
