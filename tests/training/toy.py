"""A user's own models. The checkpoint fixture holds the weights of `Toy`, so its parameters must stay as they are."""

import os
import signal

import torch


class Toy(torch.nn.Module):
    """With dropout, so that a resumed run has to draw the same numbers too."""

    def __init__(self, width=4):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, width), torch.nn.Dropout(0.5), torch.nn.Linear(width, 1))

    def forward(self, batch):
        return {"loss": ((self.layers(batch["image"].mean((2, 3)))[:, 0] - batch["label"] / 10) ** 2).mean()}


class Keywords(Toy):
    def forward(self, image, label):
        return super().forward({"image": image, "label": label})["loss"], "something else"


class Interrupted(Toy):
    """Gets Ctrl-C in the middle of its fifth step."""

    steps = 0

    def forward(self, batch):
        self.steps += 1
        if self.steps == 5:
            signal.raise_signal(signal.SIGINT)
        return super().forward(batch)


def die_while_writing(suffix, count):
    """Kill this process when the `count`th file under such a name is written but not yet renamed."""
    replace, left = os.replace, [count]

    def replace_or_die(partial, path):
        left[0] -= suffix in str(path)
        if not left[0]:
            os.truncate(partial, os.path.getsize(partial) // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        replace(partial, path)

    os.replace = replace_or_die


class Preempted(Toy):
    """The last rank gets a signal in its fourth step."""

    def __init__(self, number):
        super().__init__()
        self.number, self.steps = number, 0

    def forward(self, batch):
        self.steps += 1
        if self.steps == 4 and os.environ.get("RANK", "1") == "1":
            signal.raise_signal(self.number)
        return super().forward(batch)
