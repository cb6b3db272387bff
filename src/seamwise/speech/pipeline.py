"""Audio to features or to a network's outputs: one path for files, arrays and live streams."""

import logging
from collections.abc import Iterator
from typing import Any

from seamwise.errors import SeamwiseError, located
from seamwise.runtime.session import Arrays
from seamwise.speech.front_end import PIECE_SECONDS, FrontEndStream
from seamwise.speech.network import FRAMES_PER_CHUNK, ChunkNetwork, NetworkStream
from seamwise.speech.recordings import Recording, open_sound
from seamwise.speech.source import FolderSource

logger = logging.getLogger(__name__)


class Pipeline:
    """Without a `network`, it stops at the features. Pieces have no batch axis."""

    def __init__(
        self,
        source: FolderSource,
        dither: float | None = None,
        network: ChunkNetwork | None = None,
        frames_per_chunk: int = FRAMES_PER_CHUNK,
    ) -> None:
        self.front_end = source.front_end
        self._dither, self._network, self._frames_per_chunk = dither, network, frames_per_chunk
        self._period = source.ivector_period

    def open(self, rate: float | None) -> "PipelineStream":
        features = FrontEndStream(self.front_end, rate, self._dither)
        if self._network is None:
            return PipelineStream(features, None)
        network = NetworkStream(self._network, self._period, self._frames_per_chunk)
        return PipelineStream(features, network)

    def pieces_of(
        self, recording: Recording, channel: int | None, block_frames: int | None = None
    ) -> Iterator[Arrays]:
        """A recording's pieces. It is read `block_frames` feature frames at a time."""
        shift = self.front_end.spectra.shift_seconds
        with located(recording.place), open_sound(recording, channel) as sound:
            stream, is_silent = self.open(sound.rate), True
            for block in sound.blocks(block_frames * shift if block_frames else PIECE_SECONDS):
                is_silent = is_silent and not block.any()
                yield from stream.push(block)
            yield stream.finish()
            stream.features.require_a_frame()
        if is_silent:  # With dither, its features would pass for those of a quiet room.
            logger.warning("%s: is silent: all samples are 0", recording.place)


class PipelineStream:
    def __init__(self, features: FrontEndStream, network: NetworkStream | None) -> None:
        self.features = features
        self._network = network
        self._is_finished = False

    def push(self, samples: Any) -> list[Arrays]:
        self._check_is_open()
        return [self._onwards(piece, last=False) for piece in self.features.push(samples)]

    def finish(self) -> Arrays:
        self._check_is_open()
        self._is_finished = True
        return self._onwards(self.features.finish(), last=True)

    def _onwards(self, piece: Arrays, last: bool) -> Arrays:
        return self._network.push(piece, last) if self._network else piece

    def _check_is_open(self) -> None:
        if self._is_finished:
            raise SeamwiseError("this stream is finished; open a new one for more audio")
