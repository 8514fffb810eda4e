"""Plug-ins whose state steers training, so that a resume that loses any of it goes astray."""

import os
import signal
import time

import palm
from palm.heads.classify import Classify
from palm.runtime import paddle


class Centred(Classify):
    """Shifts its logits by a running mean, a buffer, and by a count, its extra state."""

    def build(self, backbone):
        super().build(backbone)
        self.register_buffer("centre", paddle.zeros([len(self.target.labels)]))
        self.passes = 0

    def forward(self, inputs):
        logits = super().forward(inputs)["logits"]
        if self.training:
            self.passes += 1
            self.centre = self.centre * 0.9 + logits.detach().mean(axis=0) * 0.1
        return {"logits": (logits - self.centre) * (1 + self.passes / 100)}

    def get_extra_state(self):
        return {"passes": self.passes}

    def set_extra_state(self, state):
        self.passes = state["passes"]


class Blanking(palm.Callback):
    """Hides a token of each batch, chosen by Paddle's generator and by the tokens seen so far."""

    tokens = 0

    def on_batch(self, trainer, task, batch):
        self.tokens += batch.tokens
        ids = batch.inputs["input_ids"]
        ids[(self.tokens + paddle.randint(0, 100, [1]).item()) % len(ids), 1] = 1

    def get_extra_state(self):
        return self.tokens

    def set_extra_state(self, state):
        self.tokens = state


class Mishap(palm.Callback):
    """MISHAP="7 1 self SIGKILL" has worker 1 kill itself after step 7; "parent" is its launcher."""

    def after_update(self, trainer, update):
        step, rank, whom, name = os.environ.get("MISHAP", "0 0 nobody none").split()
        if (update.step, trainer.workers.rank) != (int(step), int(rank)):
            return
        number = signal.Signals[name]
        if whom == "parent":
            # Hold the step until the launcher has passed the signal on.
            passed_on, handler = [], signal.signal(number, lambda *_: passed_on.append(True))
            os.kill(os.getppid(), number)
            while not passed_on:
                time.sleep(0.01)
            signal.signal(number, handler)
        signal.raise_signal(number)
