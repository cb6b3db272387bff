"""Options for pictures as input: pre-processing and regions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any


@dataclass(frozen=True)
class PictureOptions:
    @property
    def given(self) -> bool:
        """Whether the user set any of them."""
        return self != PictureOptions()


def preprocessing_options(command: Callable[..., None]) -> Callable[..., None]:
    """Pass the options to `command` as its one argument `pictures`."""

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        command(pictures=PictureOptions(), **arguments)

    return gathered


picture_options = preprocessing_options
