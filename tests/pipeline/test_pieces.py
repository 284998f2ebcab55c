"""Any number of images in a row, each at its own size."""

import numpy as np
import pytest
import torch
from PIL import Image

import daliload
from daliload import Crops, Field, Mixture, Part, Pieces, View
from tests.builders import encoded, load, photo, write_samples
from tests.pipeline.back_ends import BACK_ENDS
from tests.pipeline.test_steps import CompiledGamma, Gamma

COUNTS = [2, 0, 1, 11, 0, 0, 0, 0, 3]
IMAGES = [[photo(20 * n + k, 30 + 7 * k, 45 - 3 * n) for k in range(count)] for n, count in enumerate(COUNTS)]


class Cut(daliload.Recipe):
    fields = {"images": Field.images(), "number": Field("cls")}

    def __init__(self, pieces, **settings):
        self.views = {"pieces": View("images", interpolation="lanczos", pieces=pieces, **settings)}

    def plan(self, samples, random):
        sizes = samples.all_sizes("images").values
        steps = [{"gamma": 2}] * len(self.views["pieces"].steps)
        crops = Crops(np.column_stack([0 * sizes, sizes]), size=sizes // 8 * 8, steps=steps)
        return {"pieces": crops, "number": samples.integers("number")}


def write(path, damaged=None):
    samples = [{"cls": n} | {f"{k}.png": image for k, image in enumerate(images)} for n, images in enumerate(IMAGES)]
    if damaged:
        content = encoded(IMAGES[3][7], "PNG")
        samples[3]["7.png"] = content[:60] + bytes(500) + content[560:]
    return write_samples(path, samples)


def expected(number, view):
    """[pieces, ...] of a sample."""
    pieces, found = view.pieces, []
    for image in IMAGES[number] or IMAGES[0]:
        pixels = torch.tensor(np.array(image.resize([side // 8 * 8 for side in image.size], Image.LANCZOS))) / 255
        block = pieces.side * pieces.merge
        blocks = [own for band in pixels.split(block) for own in band.split(block, 1)]
        cut = torch.stack(
            [own for one in blocks for band in one.split(pieces.side) for own in band.split(pieces.side, 1)]
        )
        cut = cut if view.layout == "HWC" else cut.permute(0, 3, 1, 2)
        found.append(torch.stack([cut] * pieces.frames, 2) if pieces.frames > 1 else cut)
    return torch.cat(found)[: None if IMAGES[number] else 0] ** (2 ** len(view.steps))


def check(batch, view):
    rows = [expected(number, view) for number in batch["number"].tolist()]
    if view.pieces.per_row:
        width = max(map(len, rows)) if view.pieces.per_row == "most" else view.pieces.per_row
        assert all(not found[len(own) :].any() for found, own in zip(batch["pieces"], rows, strict=True))
        rows = [torch.cat([own, own.new_zeros(width - len(own), *own.shape[1:])])[None] for own in rows]
    assert batch["pieces"].shape == torch.cat(rows).shape
    assert (batch["pieces"].cpu() - torch.cat(rows)).abs().sum() <= 0.002 * batch["pieces"].numel()


@BACK_ENDS
@pytest.mark.parametrize(
    ("pieces", "settings"),
    [
        (Pieces(4, merge=2, frames=2), {}),
        (Pieces(8, per_row="most"), {"steps": [CompiledGamma()]}),
        (Pieces(8, per_row=400), {"layout": "HWC"}),
        (Pieces(4, merge=2, per_row="most"), {"layout": "HWC", "steps": [Gamma()]}),
    ],
    ids=range(4),
)
def test_pieces_are_pillows_in_rows_of_no_one_or_many_images(tmp_path, options, pieces, settings):
    recipe = Cut(pieces, **settings)
    with load(write(tmp_path / "a.tar"), recipe, batch_size=2, shuffle=False, **options) as loader:
        batches = list(loader)
    assert torch.cat([batch["number"] for batch in batches]).tolist() == list(range(9))
    for batch in batches:
        check(batch, recipe.views["pieces"])


def test_a_mixtures_pieces_follow_its_rows_and_an_undecodable_image_costs_its_sample(tmp_path):
    parts = [Part(write(tmp_path / "a.tar", damaged=True)), Part(write(tmp_path / "b.tar", damaged=True))]
    recipe = Cut(Pieces(8))
    with load(Mixture(parts), recipe, batch_size=6, epoch_size=36, num_workers=1) as loader:
        for batch in loader:
            assert 3 not in batch["number"]
            check(batch, recipe.views["pieces"])
        assert loader.stats()["skipped"] > 0


@pytest.mark.parametrize(("pieces", "message"), [(Pieces(16), "multiple of 16"), (Pieces(8, per_row=5), "per_row=5")])
def test_sizes_that_do_not_fit_the_pieces_are_refused(tmp_path, pieces, message):
    with (
        pytest.raises(ValueError, match=message),
        load(write(tmp_path / "a.tar"), Cut(pieces), shuffle=False) as loader,
    ):
        next(iter(loader))
