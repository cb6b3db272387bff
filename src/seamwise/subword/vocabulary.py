"""A model's whole piece list in the formats of translation toolkits."""

import json
import logging
import re
from collections.abc import Sequence

from seamwise.subword.model import SubwordModel

logger = logging.getLogger(__name__)

# The symbols that each toolkit adds by itself, or expects first in the file.
_SPECIALS = {
    "onmt": ("<unk>", "<blank>", "<s>", "</s>"),
    "eole": ("<unk>", "<blank>", "<s>", "</s>"),
    "fairseq": ("<s>", "<pad>", "</s>", "<unk>"),
    "marian": ("</s>", "<unk>"),
    "sockeye": ("<pad>", "<unk>", "<s>", "</s>"),
}
_UNPRINTABLE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def vocabulary_text(models: Sequence[SubwordModel], toolkit: str) -> str:
    """The pieces of all `models`, each once, in the order of their ids."""
    specials = _SPECIALS[toolkit]
    everything = dict.fromkeys(piece for model in models for piece in model.pieces)
    pieces = [piece for piece in everything if piece not in specials]
    if toolkit in ("marian", "sockeye"):
        numbered = {piece: number for number, piece in enumerate([*specials, *pieces])}
        if toolkit == "sockeye":
            return json.dumps(numbered, indent=1, ensure_ascii=False) + "\n"
        return "".join(f"{_quoted(piece)}: {number}\n" for piece, number in numbered.items())
    writable = [piece for piece in pieces if piece.split() == [piece]]
    if len(writable) < len(pieces):
        left_out = [piece for piece in pieces if piece.split() != [piece]]
        logger.warning(
            "left out %d pieces with white space, which %s would split, such as %r",
            *(len(left_out), toolkit, left_out[0]),
        )
    # These formats want counts. Falling ones keep the order.
    gap = " " if toolkit == "fairseq" else "\t"
    return "".join(f"{piece}{gap}{len(writable) - at}\n" for at, piece in enumerate(writable))


def _quoted(piece: str) -> str:
    quoted = json.dumps(piece, ensure_ascii=False)
    return _UNPRINTABLE_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)
