"""Renders given crops of given images on each back end."""

import numpy as np
import pytest

import daliload
from daliload import Decoder
from tests.builders import encoded, load

BACK_ENDS = pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, id="fused"),
        pytest.param({"decoder": Decoder(cpu_resize="dali")}, id="dali"),
        pytest.param({"device": "cuda"}, id="gpu", marks=pytest.mark.gpu),
    ],
)


class Given(daliload.Recipe):
    fields = {"image": daliload.Field.image()}

    def __init__(self, **views):
        self.views, self._crops = (
            {name: view for name, (view, _) in views.items()},
            {name: crops for name, (_, crops) in views.items()},
        )

    def plan(self, samples, random):
        return dict(self._crops)


def rendered(images, view, crops, options, **attributes):
    recipe = Given(a=(view, crops))
    vars(recipe).update(attributes)
    items = [{"image": encoded(image, "PNG", compress_level=0)} for image in images]
    with load(items, recipe, batch_size=len(images), shuffle=False, **options) as loader:
        return next(iter(loader))["a"].cpu()


def pillow(image, box, flip, size, resampling):
    top, left, height, width = box
    resized = np.asarray(image.crop((left, top, left + width, top + height)).resize(size[::-1], resampling), float)
    return resized[:, ::-1] if flip else resized
