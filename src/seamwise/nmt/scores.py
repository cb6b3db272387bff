"""BLEU and chrF, from sacrebleu."""

import re
from collections.abc import Sequence

from sacrebleu.metrics.base import Metric
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

# Thai, Lao, Burmese, Khmer, kana and Han characters.
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def _metrics(references: Sequence[str]) -> tuple[Metric, Metric]:
    """Without spaces each sentence would be one word to BLEU, so there it counts characters."""
    text = "".join(references)
    tokenize = "char" if 2 * len(UNSPACED.findall(text)) > len(text) else "13a"
    return BLEU(tokenize=tokenize, force=True), CHRF()


def bleu_and_chrf(translations: Sequence[str], references: Sequence[str]) -> tuple[float, float]:
    bleu, chrf = (m.corpus_score(translations, [references]).score for m in _metrics(references))
    return bleu, chrf


def describe_scores(translations: Sequence[str], references: Sequence[str]) -> str:
    """One line for each score, with the signature that says how it was computed."""
    scores = [(m, m.corpus_score(translations, [references])) for m in _metrics(references)]
    return "\n".join(f"{s.name} = {s.score:.2f}  {metric.get_signature()}" for metric, s in scores)
