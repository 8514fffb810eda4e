"""The trainer of one task."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from paddlepalm.bridge.arguments import amount, choice, is_training, whole
from paddlepalm.bridge.declarations import Arrays
from paddlepalm.bridge.feed import Feed
from paddlepalm.bridge.learning import Learning
from paddlepalm.bridge.loading import Stored, load_checkpoint, load_weights
from paddlepalm.bridge.network import Network
from paddlepalm.bridge.notices import no_effect, show
from paddlepalm.bridge.session import Saver, Session
from paddlepalm.optimizer import Adam
from palm.errors import PalmError

log = logging.getLogger(__name__)

_DEFAULT_EMA_DECAY = 0.999


@dataclass(frozen=True)
class LossHandle:
    """Stands for a trainer's loss, which has a value only during an update."""

    name: str


class Trainer:
    """Its training and prediction objects share weights, in whatever order they are built.

    Args:
        reuse_head_with: The trainer, or its name, whose head's parameters this one trains too.
    """

    holds_no_weights = True

    def __init__(
        self, name: str, mix_ratio: float = 1.0, reuse_head_with: "Trainer | str | None" = None
    ) -> None:
        self._name = _checked(name)
        self.mix_ratio = mix_ratio
        owner = reuse_head_with
        self._owner: str = owner._owner if isinstance(owner, Trainer) else _checked(owner or name)
        self._session = Session()
        self._auxiliary = False
        self._feeds: dict[bool, Feed] = {}
        self._steps = 0
        self._fitted_at = 0
        self._mixed_epochs: float | None = None

    @property
    def name(self) -> str:
        return self._name

    @property
    def mix_ratio(self) -> float:
        return self._mix_ratio

    @mix_ratio.setter
    def mix_ratio(self, value: float) -> None:
        self._mix_ratio = amount("mix_ratio", value)

    @property
    def num_examples(self) -> int:
        return self._feed(training=True in self._feeds or not self._feeds).reader.num_examples

    @property
    def num_epochs(self) -> float | None:
        return self._mixed_epochs or getattr(self._feed(training=True).reader, "_num_epochs", None)

    @property
    def steps_pur_epoch(self) -> int:
        """The full batches of an epoch."""
        return self.num_examples // self._feed(training=True).batch_size

    @property
    def cur_train_step(self) -> int:
        return self._steps

    @property
    def cur_train_epoch(self) -> int:
        """Of the latest update, counted from 0."""
        done = self._steps - self._fitted_at
        return (done - 1) // self._epoch_batches if done > 0 else 0

    def set_as_aux(self) -> None:
        self._auxiliary = True

    def build_forward(self, backbone: Any, task_head: Any) -> LossHandle:
        self._session.add(Network(self.name, backbone, task_head, training=True), self._owner)
        return LossHandle(f"{self.name}.loss")

    def build_predict_forward(self, pred_backbone: Any, pred_head: Any) -> dict[str, Any] | None:
        """Gives the head's declared outputs, as they have no values until there is a batch."""
        self._session.add(Network(self.name, pred_backbone, pred_head, training=False), self._owner)
        try:
            return dict(pred_head.outputs_attr)
        except (AttributeError, NotImplementedError):
            return dict(getattr(pred_head, "outputs_attrs", {}))

    def build_backward(
        self,
        optimizer: Adam,
        weight_decay: float | None = None,
        use_ema: bool = False,
        ema_decay: float | None = None,
    ) -> None:
        """With `use_ema`, prediction and `pred.stepN` use the moving average of the weights."""
        if not isinstance(optimizer, Adam):
            raise PalmError(
                f"build_backward takes an optimizer.Adam, not a {type(optimizer).__name__}. For "
                "another rule, subclass palm.Optimizer in a palm job."
            )
        if use_ema:
            decay = _DEFAULT_EMA_DECAY if ema_decay is None else ema_decay
            ema_decay = amount("ema_decay", decay, below=1)
        elif ema_decay is not None:
            no_effect("ema_decay", "Pass use_ema=True as well.")
            ema_decay = None
        session, scope = self._session, self._session.scope
        networks = [session.network(task.name, training=True) for task in self._tasks]
        weight_decay = amount("weight_decay", weight_decay or 0)
        learning = Learning(scope, networks, optimizer, weight_decay, ema_decay)
        learning.first_step = scope.step if session.learning else 0
        session.learning = learning

    def fit_reader(self, reader: Any, phase: str = "train") -> Iterator[Arrays]:
        training = is_training(phase)
        endless = training and getattr(reader, "_num_epochs", None) is None
        return self._fit(reader, training=training, endless=endless)

    def get_one_batch(self, phase: str = "train") -> Arrays:
        return next(self._feed(training=is_training(phase)))

    def load_pretrain(self, model_path: str | Path, convert: bool = False) -> None:
        """Whichever parameters the folder has. A packed folder is known without `convert`."""
        networks = self._session.to_load(training=True)
        scope = self._session.scope
        load_weights(Stored(model_path), scope, networks, averaged=False, strict=False)

    def load_predict_model(self, model_path: str | Path, convert: bool = False) -> None:
        """As `load_pretrain`, but a checkpoint gives its moving average if it has one."""
        networks = self._session.to_load(training=False)
        load_weights(Stored(model_path), self._session.scope, networks, averaged=True, strict=False)

    def load_ckpt(self, model_path: str | Path) -> None:
        """Every parameter. Training goes on from the checkpoint's step and batch."""
        networks = self._session.to_load()
        load_checkpoint(Stored(model_path), self._session.scope, networks)
        self._resume()

    def set_saver(self, save_path: str | Path, save_steps: int, save_type: str = "ckpt") -> None:
        parts = [part.strip() for part in str(save_type).split(",")]
        kinds = frozenset(choice("save_type", part, "ckpt", "predict") for part in parts)
        if save_steps is None or save_steps <= 0:
            log.warning(f"save_steps is {save_steps}, so nothing will be saved.")
            self._session.saver = None
        else:
            self._session.saver = Saver(_folder(save_path), whole("save_steps", save_steps), kinds)

    def train_one_step(self, batch: Mapping[str, Any]) -> Any:
        session = self._session
        if session.learning is None:
            raise PalmError("Call build_backward(optimizer) before training.")
        network = session.network(self.name, training=True)
        outputs = session.learning.update(self.name, batch)
        self._steps += 1
        network.head.batch_postprocess(outputs)
        session.save_if_due()
        return {f"{self.name}.{name}": array for name, array in outputs.items()}

    def train(self, print_steps: int = 5) -> None:
        feed = self._feed(training=True)
        feed.seek(done := self._steps - self._fitted_at)
        batches: Iterable[Arrays] = feed
        if feed.endless:
            steps = max(self.steps_pur_epoch, 1)
            batches = islice(feed, steps - done % steps)
        self._train_on(batches, print_steps)

    def predict_one_batch(self, batch: Mapping[str, Any]) -> Arrays:
        network = self._session.network(self.name, training=False)
        self._session.warn_if_random(network)
        outputs = network.predict(batch)
        network.head.batch_postprocess(outputs)
        return outputs

    def predict(self, output_dir: str | Path | None = None, print_steps: int = 1000) -> Any:
        """One whole pass over the prediction reader, however often it is called."""
        fitted = self._feed(training=False)
        reader, head = fitted.reader, self._session.network(self.name, training=False).head
        if getattr(reader, "for_training", False):
            raise PalmError("predict needs a reader made with phase='predict'.")
        folder = None if output_dir is None else str(_folder(output_dir))
        self.reset_buffer()
        for count, batch in enumerate(Feed(reader, fitted.network), start=1):
            self.predict_one_batch(batch)
            if print_steps > 0 and count % print_steps == 0:
                show(f"batch {count}/{math.ceil(reader.num_examples / fitted.batch_size)}")
        declared = getattr(head, "epoch_inputs_attrs", None)
        outputs = reader.get_epoch_outputs() if declared else None
        return head.epoch_postprocess({"reader": outputs}, output_dir=folder)

    def reset_buffer(self) -> None:
        for task in self._tasks:
            self._session.network(task.name, training=False).head.reset()

    @property
    def _tasks(self) -> list["Trainer"]:
        return [self]

    @property
    def _epoch_batches(self) -> int:
        return max(math.ceil(self.num_examples / self._feed(training=True).batch_size), 1)

    def _feed(self, *, training: bool) -> Feed:
        if training not in self._feeds:
            phase = "train" if training else "predict"
            raise PalmError(f"Fit a reader to {self.name!r} first, with phase={phase!r}.")
        return self._feeds[training]

    def _fit(self, reader: Any, *, training: bool, endless: bool) -> Feed:
        feed = Feed(reader, self._session.network(self.name, training=training), endless=endless)
        if training:
            # A second reader starts from its beginning; the first, where a checkpoint left off.
            self._fitted_at = self._steps if True in self._feeds else 0
            feed.seek(self._steps - self._fitted_at)
        self._feeds[training] = feed
        return feed

    def _resume(self) -> None:
        self._catch_up(self._session.scope.step)

    def _catch_up(self, steps: int) -> None:
        self._steps, self._fitted_at = steps, min(self._fitted_at, steps)
        # Only forwards: a script that reloads a checkpoint inside its own loop must still end.
        if feed := self._feeds.get(True):
            feed.seek(max(feed.position, steps - self._fitted_at))

    def _train_on(self, batches: Iterable[Arrays], print_steps: int) -> None:
        scope, since = self._session.scope, time.perf_counter()
        first = shown = scope.step
        for batch in batches:
            task, outputs = self._step(batch)
            if print_steps > 0 and scope.step % print_steps == 0:
                now = time.perf_counter()
                speed = (scope.step - shown) / max(now - since, 1e-9)
                loss = outputs[f"{task.name}.loss"].mean()
                show(f"{self._place(task)}, loss: {loss:.3f}, speed: {speed:.2f} steps/s")
                shown, since = scope.step, now
        if scope.step == first:
            log.warning(
                f"There is nothing to train after step {first}. To start a new run from a "
                "checkpoint's weights, load it with load_pretrain."
            )

    def _step(self, batch: Arrays) -> tuple["Trainer", Arrays]:
        return self, self.train_one_step(batch)

    def _place(self, task: "Trainer") -> str:
        size, epoch = task._epoch_batches, task.cur_train_epoch
        return f"step {task._steps - task._fitted_at - epoch * size}/{size} (epoch {epoch})"


def _checked(name: Any) -> str:
    if not isinstance(name, str) or not name or name[0] == "." or set(name) & set("/\\\0"):
        raise PalmError(
            f"{name!r} cannot name a task. Files are named after it, so it is a string that has no "
            "slash and does not begin with a dot."
        )
    return name


def _folder(path: str | Path) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PalmError(f"The folder {path} cannot be made: {error.strerror}.") from error
    return Path(path)
