"""A preset as a user would add one: this module, and a YAML file that names it."""

import numpy as np
from torch import nn

import daliload


class Brightened(daliload.Recipe):
    fields = {"image": daliload.Field.image(), "weight": daliload.Field("weight")}

    def __init__(self, size, most):
        self.size, self.most = size, most
        self.views = {"image": daliload.View(size=size, steps=[daliload.steps.Jitter()])}

    def plan(self, samples, random):
        steps = [daliload.steps.Jitter.of(gain=random.uniform("gain", 1, self.most))]
        boxes = daliload.center_crop(samples.sizes("image"), size=self.size)
        return {"image": daliload.Crops(boxes, steps=steps), "weight": samples.integers("weight")}

    def for_evaluation(self):
        return type(self)(self.size, 1)

    def check_samples(self, samples):
        samples.reject("weight", samples.integers("weight") > 1, "it is too heavy")
        return {"weight": samples.integers("weight")}

    def preview_card(self, row):
        card = super().preview_card(row)
        card.pictures.append(("own", card.pictures[0][1].point([255] * 256 + [0] * 256 + [255] * 256)))
        return card

    @classmethod
    def demo_data(cls, folder):
        return daliload.Demo(lambda n: {"png": np.full((20, 30, 3), n % 200, np.uint8), "weight.txt": str(n % 3)})


class Weighed(Brightened):
    tiny_model = f"{__name__}.Scale"


class Scale(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, batch):
        return 0 * super().forward(batch["weight"].float()[:, None]).mean() + 7
