"""Models for precompute whose outputs can be checked by eye."""

import os
import signal

import torch


class Levels(torch.nn.Module):
    """Each patch's token is the mean level of one channel. The process dies in the call that $FATAL counts."""

    def __init__(self, channel=0, grid=14):
        super().__init__()
        self.register_buffer("channel", torch.tensor(channel))
        self.grid, self.images, self.calls = grid, 0, 0

    def forward(self, images):
        self.images, self.calls = self.images + len(images), self.calls + 1
        if str(self.calls) == os.environ.get("FATAL"):
            os.kill(os.getpid(), signal.SIGKILL)
        means = torch.nn.functional.adaptive_avg_pool2d(images[:, self.channel], self.grid)
        return ((means + 1) * 127.5).round().long().flatten(1)
