"""From a toolkit's subword options to our samplers. Both toolkits spell the options alike."""

from pathlib import Path
from typing import Any

from seamwise.errors import SeamwiseError, located
from seamwise.subword.model import SubwordModel
from seamwise.subword.sampler import Sampler

SIDES = ("src", "tgt")
# With these, `onmt_tokenize` hands the whole line to SentencePiece and keeps its pieces.
PLAIN_TOKENIZER = {"mode": "none", "spacer_annotate": True, "preserve_placeholders": True}


def samplers_for(transform: Any, seed: int) -> dict[str, Sampler]:
    """A sampler for each side that the transform's options ask to sample."""
    samplers = {}
    for stream, side in enumerate(SIDES):
        if not hasattr(transform, "src_subword_type"):
            sampler = _sampler(transform, side, seed, stream)
        else:  # A shared vocabulary gives `onmt_tokenize` one tokenizer, the source's.
            asked = "src" if transform.share_vocab else side
            if getattr(transform, f"{asked}_subword_type") == "none":
                continue
            _require_plain_tokenizer(transform, asked)
            sampler = _sampler(transform, asked, seed, stream)
        if sampler:
            samplers[side] = sampler
    if not samplers and getattr(transform, "src_subword_type", None) != "none":
        raise SeamwiseError(
            "the config has nothing to sample; set src_subword_nbest and src_subword_alpha "
            "(such as 64 and 0.1), and the same for tgt"
        )
    return samplers


def _sampler(transform: Any, side: str, seed: int, stream: int) -> Sampler | None:
    nbest, alpha = (getattr(transform, f"{side}_subword_{name}") for name in ("nbest", "alpha"))
    if nbest in (0, 1):
        if alpha:
            raise SeamwiseError(
                f"{side}_subword_alpha does nothing while {side}_subword_nbest is {nbest}; "
                "set that to -1, or for a unigram model to 64"
            )
        return None
    if getattr(transform, f"{side}_subword_vocab") and getattr(
        transform, f"{side}_vocab_threshold"
    ):
        raise SeamwiseError(
            f"{side}_vocab_threshold is not supported, as SentencePiece has dropped vocabulary "
            "restriction; list every piece with `seamwise subword vocab` instead"
        )
    option = f"{'src' if transform.share_vocab else side}_subword_model"
    if not Path(path := getattr(transform, option) or "").is_file():
        raise SeamwiseError(f"{option}: {path or 'its file'} is missing")
    is_bpe = SubwordModel.load(path).type == "bpe"
    with located(f"{side}_subword_nbest and {side}_subword_alpha"):
        if is_bpe:
            return Sampler(path, dropout=alpha, seed=seed, stream=stream) if alpha else None
        return Sampler(path, alpha=alpha, nbest=max(nbest, -1), seed=seed, stream=stream)


def _require_plain_tokenizer(transform: Any, side: str) -> None:
    kind = getattr(transform, f"{side}_subword_type")
    options = getattr(transform, f"{side}_other_kwargs")
    others = [f"{k}: {v}" for k, v in options.items() if v and PLAIN_TOKENIZER.get(k) != v]
    others += [name for name in ("gpt2_pretok", "mapped_tokens") if getattr(transform, name, None)]
    others += [f"{side}_subword_type: {kind}"] * (kind != "sentencepiece")
    if others:
        raise SeamwiseError(
            f"onmt_tokenize with {others[0]} cuts text by rules of its own, which we cannot "
            "sample; use a SentencePiece model with mode none, or the sentencepiece transform"
        )
