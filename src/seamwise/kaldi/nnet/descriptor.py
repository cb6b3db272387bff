"""Descriptors: the expressions, such as `Append(Offset(x, -1), x)`, that feed a node."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import lcm

from seamwise.errors import SeamwiseError
from seamwise.kaldi.nnet.component import MAX_DIM, MAX_OFFSET

MAX_DEPTH = 50
MAX_MODULUS = 1000
NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)

# The arguments of each form: descriptor, integer, float or variable (t or x).
_FORMS = {
    "Append": "d+",
    "Const": "fi",
    "Failover": "dd",
    "IfDefined": "d",
    "Offset": "dii?",
    "ReplaceIndex": "dvi",
    "Round": "di",
    "Scale": "fd",
    "Sum": "dd+",
    "Switch": "d+",
}


@dataclass(frozen=True)
class Descriptor:
    """A form with its arguments, or, with the form "", the node called `name`.

    `number` is the form's integer: an offset, a modulus, an index value or a dimension. `name`
    holds the variable of ReplaceIndex, and `factor` the float of Scale and Const.
    """

    form: str = ""
    parts: tuple["Descriptor", ...] = ()
    name: str = ""
    number: int = 0
    factor: float = 1.0

    def __str__(self) -> str:
        values = {
            "d": ", ".join(map(str, self.parts)),
            "i": str(self.number),
            "f": f"{self.factor:.9g}",
            "v": self.name,
        }
        if not self.form:
            return self.name
        letters = dict.fromkeys(letter for letter in _FORMS[self.form] if letter in values)
        return f"{self.form}({', '.join(values[letter] for letter in letters)})"

    def walk(self) -> Iterator["Descriptor"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def nodes(self) -> list[str]:
        return [part.name for part in self.walk() if not part.form]

    def rewritten(self, rewrite: Callable[["Descriptor"], "Descriptor"]) -> "Descriptor":
        """Apply `rewrite` to every part, innermost first."""
        return rewrite(replace(self, parts=tuple(part.rewritten(rewrite) for part in self.parts)))

    def terms(self) -> list["Descriptor"]:
        """The column blocks, free of Append. Each block is defined or not on its own."""
        blocks = [part.terms() for part in self.parts]
        if self.form == "Append":
            return [term for terms in blocks for term in terms]
        if len({len(terms) for terms in blocks}) > 1:
            raise SeamwiseError(f"the parts of {self.form} append different numbers of terms")
        return [replace(self, parts=parts) for parts in zip(*blocks, strict=True)] or [self]

    def dim(self, node_dims: Mapping[str, int]) -> int:
        if not self.form:
            if self.name not in node_dims:
                raise SeamwiseError(f"there is no node {self.name!r} to read from")
            return node_dims[self.name]
        dims = [part.dim(node_dims) for part in self.parts] or [self.number]
        if self.form == "Append":
            return sum(dims)
        if len(set(dims)) > 1:
            raise SeamwiseError(f"the parts of {self.form} differ in dimension: {dims}")
        return dims[0]

    def modulus(self) -> int:
        """The period after which the descriptor behaves alike, as Kaldi counts it."""
        if self.form in ("Round", "ReplaceIndex"):
            return self.number if self.form == "Round" else 1
        own = len(self.parts) if self.form == "Switch" else 1
        return lcm(own, *(part.modulus() for part in self.parts))


def node(name: str) -> Descriptor:
    return Descriptor(name=name)


def offset(part: Descriptor, frames: int) -> Descriptor:
    return Descriptor("Offset", (part,), number=frames) if frames else part


def if_defined(part: Descriptor) -> Descriptor:
    return Descriptor("IfDefined", (part,))


def parse_descriptor(text: str) -> Descriptor:
    tokens = re.findall(r"[(),]|[^\s(),]+", text)[::-1]
    descriptor = _as_descriptor(_parse_argument(tokens, 0))
    if tokens:
        raise SeamwiseError(f"unexpected {tokens[-1][:40]!r} after the descriptor")
    return descriptor


def _parse_argument(tokens: list[str], depth: int) -> Descriptor | str:
    """Take a form with its arguments, or a bare word, from the end of `tokens`."""
    if depth > MAX_DEPTH:
        raise SeamwiseError(f"the descriptor is nested more than {MAX_DEPTH} deep")
    if not tokens or tokens[-1] in ("(", ")", ","):
        raise SeamwiseError("the descriptor lacks an argument")
    word = tokens.pop()
    if tokens[-1:] != ["("]:
        return word
    if word not in _FORMS:
        raise SeamwiseError(f"unknown descriptor {word[:40]!r}; known: {', '.join(_FORMS)}")
    arguments: list[Descriptor | str] = []
    while tokens[-1:] == ["," if arguments else "("]:
        tokens.pop()
        arguments.append(_parse_argument(tokens, depth + 1))
    if not tokens or tokens.pop() != ")":
        raise SeamwiseError(f"{word}( is not closed")
    return _form(word, arguments)


def _as_descriptor(argument: Descriptor | str) -> Descriptor:
    if isinstance(argument, Descriptor):
        return argument
    if not NAME.fullmatch(argument):
        raise SeamwiseError(f"{argument[:40]!r} is not a node's name")
    return node(argument)


def _form(form: str, arguments: list[Descriptor | str]) -> Descriptor:
    pattern = _FORMS[form]
    letters = pattern.rstrip("+?").ljust(len(arguments), "d")[: len(arguments)]
    if not re.fullmatch(pattern, letters):
        raise SeamwiseError(f"{form} cannot have {len(arguments)} arguments")
    by_letter: dict[str, list[Descriptor | str]] = {letter: [] for letter in "difv"}
    for letter, argument in zip(letters, arguments, strict=True):
        by_letter[letter].append(argument)
    try:
        number, *x_offset = [int(str(word)) for word in by_letter["i"]] or [0]
        (factor,) = [float(str(word)) for word in by_letter["f"]] or [1.0]
    except ValueError:
        raise SeamwiseError(f"{form} has a word where it needs a number") from None
    variable = "".join(map(str, by_letter["v"]))
    if any(x_offset) or (variable not in ("", "t") and (variable, number) != ("x", 0)):
        raise SeamwiseError(f"{form} works on the index t only")
    limits = {"Round": (1, MAX_MODULUS), "Const": (1, MAX_DIM)}
    least, most = limits.get(form, (-MAX_OFFSET, MAX_OFFSET))
    if not least <= number <= most:
        raise SeamwiseError(f"the number in {form} must be {least} to {most}, not {number}")
    return Descriptor(form, tuple(map(_as_descriptor, by_letter["d"])), variable, number, factor)
