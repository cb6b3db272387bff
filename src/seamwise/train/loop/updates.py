"""Updates that all processes make together, and the points at which a run saves or stops."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import torch

from seamwise.errors import SeamwiseError, argument, located
from seamwise.train.loop.checkpoint import Checkpoint, capture, stored_settings
from seamwise.train.loop.distributed import DistributedContext

logger = logging.getLogger(__name__)

Batch = TypeVar("Batch")
Position = dict[str, Any]

# Guessing among a million classes costs 14 nats. A loss far above both that and the run's first
# loss has diverged, although normalisation layers may keep it finite for ever.
HOPELESS_LOSS = 50.0
HOPELESS_GROWTH = 5.0


class _WithUnusedParameter(torch.nn.Module):
    """Without one, PyTorch advises in every process against a setting of `start_distributed`."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.unused = torch.nn.Parameter(next(model.parameters()).new_zeros(1))

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return self.model(*arguments, **options)


class Loop:
    """Owns the updates of `model`, which is on `distributed.device`, and their checkpoint file.

    `settings` is whatever must stay the same for a run to resume, as JSON values under the
    names that the user knows. A checkpoint falls due every `save_seconds`, and every
    `save_updates` if that is given. `seed` seeds dropout, differently in each process.
    """

    def __init__(
        self,
        distributed: DistributedContext,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        *,
        checkpoint: Path,
        settings: Mapping[str, Any],
        seed: int,
        max_gradient_norm: float = math.inf,
        save_seconds: float = 300.0,
        save_updates: int | None = None,
    ) -> None:
        self.distributed = distributed
        self.model = model
        self.checkpoint = checkpoint
        self.updates = 0
        self._settings = {**settings, "the number of processes": distributed.size}
        # A launcher's single process is wrapped for sharing too.
        is_shared = torch.distributed.is_available() and torch.distributed.is_initialized()
        shared = _WithUnusedParameter(model) if is_shared else model
        self._parallel_model, self._optimizer = distributed.accelerator.prepare(shared, optimizer)
        self._max_gradient_norm = max_gradient_norm
        self._save_seconds, self._save_updates = save_seconds, save_updates
        self._first_loss: float | None = None
        self._saved_update: int | None = None
        self._saved_time = time.monotonic()
        self._own_signal = self._stop_signal = 0
        self._due = False
        torch.manual_seed((seed * 65537 + distributed.rank + 1) % 2**63)

    def resume(self) -> Position | None:
        """Load the checkpoint, if there is one, and return the position that was saved with it."""
        path = self.checkpoint
        data = self.distributed.on_main(lambda: b"+" + path.read_bytes() if path.exists() else None)
        if not data:
            return None
        with located(path):
            stored = Checkpoint.parse(data[1:])
            stored.require_settings(self._settings)
            stored.restore(self.model, self._optimizer)
        if stored.record["device"] == self.distributed.device.type:
            self._generator().set_state(
                stored.section("random")[str(self.distributed.rank)].clone()
            )
        if self.distributed.accelerator.scaler and stored.record["scaler"]:
            self.distributed.accelerator.scaler.load_state_dict(stored.record["scaler"])
        self.updates = self._saved_update = stored.record["updates"]
        self._first_loss = stored.record["first_loss"]
        logger.info("resuming after update %d, from %s", self.updates, path)
        position: Position = stored.record["position"]
        return position

    def update(
        self,
        batches: Sequence[Batch],
        summed_loss: Callable[[torch.nn.Module, Batch], torch.Tensor],
        *,
        count: int,
        learning_rate: float,
    ) -> tuple[float, int]:
        """Make one update from `batches`, which hold `count` tokens or frames in this process.

        `summed_loss(model, batch)` must call the model that it is given, once. Every token of
        every process gets the same weight. Returns the summed loss and the count of them all.
        """
        accelerator = self.distributed.accelerator
        total = int(self.distributed.sum([count])[0])
        own_loss = torch.zeros((), device=self.distributed.device)
        for number, batch in enumerate(batches, 1):
            is_last = number == len(batches)
            with nullcontext() if is_last else accelerator.no_sync(self._parallel_model):
                loss = summed_loss(self._parallel_model, batch)
                # Gradients are averaged over the processes, and we want their sum.
                accelerator.backward(loss * (self.distributed.size / max(total, 1)))
            own_loss += loss.detach()
        total_loss = self._agree(float(own_loss))
        self.require_sound(total_loss / max(total, 1))
        self._step(learning_rate)
        return total_loss, total

    def require_sound(self, mean_loss: float) -> None:
        """Stop if a training or validation loss, the same in every process, has diverged."""
        if self._first_loss is None:
            self._first_loss = mean_loss
        limit = max(HOPELESS_LOSS, HOPELESS_GROWTH * self._first_loss)
        if not math.isfinite(mean_loss) or mean_loss > limit:
            raise self._diverged(f"the loss is {mean_loss:.4g}")

    def save(self, position: Position) -> None:
        """Replace the checkpoint. `position` is JSON, the same in every process."""
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise self._diverged("the weights are not finite")
        scaler = self.distributed.accelerator.scaler
        record = {
            "settings": stored_settings(self._settings),
            "position": position,
            "updates": self.updates,
            "first_loss": self._first_loss,
            "device": self.distributed.device.type,
            "scaler": scaler.state_dict() if scaler else None,
        }
        generators = self.distributed.gather(self._generator().get_state().numpy().tobytes())
        self.distributed.on_main(
            lambda: capture(self.model, self._optimizer, generators, record).write(self.checkpoint)
        )
        self._saved_update, self._saved_time, self._due = self.updates, time.monotonic(), False

    def save_if_due(self, position: Callable[[], Position]) -> None:
        """Call after each update. After Ctrl-C or SIGTERM it saves and ends the program."""
        if self._due or self._stop_signal:
            self.save(position())
        if self._stop_signal:
            logger.info("stopped after update %d; run the same command to go on", self.updates)
            raise SystemExit(128 + self._stop_signal)

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Hold back Ctrl-C and SIGTERM until `save_if_due`. A second Ctrl-C acts at once."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        earlier = {number: signal.signal(number, self._note_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _note_signal(self, number: int, frame: object) -> None:
        if number == self._own_signal == signal.SIGINT:
            raise SystemExit(128 + number)
        self._own_signal = number

    def _agree(self, own_loss: float) -> float:
        """Add up the loss. Signals and clocks differ between processes, so settle those too."""
        late = time.monotonic() - self._saved_time >= self._save_seconds
        signals = [self._own_signal == signal.SIGINT, self._own_signal == signal.SIGTERM]
        loss, any_late, interrupted, terminated = self.distributed.sum([own_loss, late, *signals])
        self._due = bool(any_late)
        self._stop_signal = signal.SIGINT if interrupted else signal.SIGTERM if terminated else 0
        return loss

    def _step(self, learning_rate: float) -> None:
        accelerator = self.distributed.accelerator
        norm = accelerator.clip_grad_norm_(self.model.parameters(), self._max_gradient_norm)
        # Under fp16 the scaler expects overflows, and skips those updates.
        if accelerator.scaler is None and not norm.isfinite():
            raise self._diverged("the gradient is not finite")
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.updates += 1
        if self._save_updates and self.updates % self._save_updates == 0:
            self._due = True

    def _generator(self) -> torch.Generator:
        """The generator that dropout draws from."""
        if self.distributed.device.type == "cuda":
            return torch.cuda.default_generators[torch.cuda.current_device()]
        return torch.default_generator

    def _diverged(self, symptom: str) -> SeamwiseError:
        kept = f" The checkpoint of update {self._saved_update} is intact in {self.checkpoint}."
        return SeamwiseError(
            f"training diverged after {self.updates} updates: {symptom}."
            f"{'' if self._saved_update is None else kept} "
            f"Try a lower {argument('learning_rate')}"
        )
