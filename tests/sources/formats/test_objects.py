"""A user's own data set."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from daliload import DataError
from tests.builders import (
    Captions,
    assert_same,
    encoded,
    labels,
    load,
    photo,
    put,
    read,
    small,
    with_stand_ins,
    write_samples,
)

FORMS = {
    "Pillow": lambda image, _: image,
    "bytes": lambda image, _: encoded(image, "PNG"),
    "array": lambda image, _: np.asarray(image),
    "tensor": lambda image, _: torch.from_numpy(np.array(image)).permute(2, 0, 1),
    "path": lambda _, path: path,
    "str": lambda _, path: str(path),
}


class Mine:
    def __init__(self, item, count=8):
        self.item, self.count = item, count

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        return self.item(number)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("as_dict", [False, True])
def test_any_form_of_item_gives_the_batches_of_a_tar(tmp_path, form, as_dict):
    def item(n):
        image = FORMS[form](photo(n), tmp_path / f"{n}.png")
        return {"label": np.int32(n), "img": image} if as_dict else (image, torch.tensor(n))

    put(tmp_path, {f"{n}.png": photo(n) for n in range(8)})
    tar = write_samples(tmp_path / "a.tar", [{"png": photo(n), "cls": n} for n in range(8)])
    options = {"shuffle": True, "batch_size": 4, "on_error": "raise"}
    assert_same(read(Mine(item), num_workers=int(as_dict), **options), read(tar, **options), ignore=["__key__"])


def test_lists_captions_and_class_names():
    assert read([(photo(0), "a cat")], Captions())["caption"] == ["a cat"]
    pairs = [(photo(0), name) for name in ("dog", "cat", "dog")]
    assert (labels(pairs), load(pairs, batch_size=1).classes) == ([1, 0, 1], ["cat", "dog"])


def test_an_image_folder_is_read_by_its_paths(tmp_path):
    put(tmp_path, ["a/1.jpg", "b/1.jpg", "b/2.png"])
    folder = ImageFolder(tmp_path)
    assert_same(read(folder), read(tmp_path))
    with pytest.raises(ValueError, match="in place of a transform"):
        load(ImageFolder(tmp_path, ToTensor()))
    assert load(folder, batch_size=1).classes == ["a", "b"]
    assert labels(torch.utils.data.Subset(ImageFolder(tmp_path, target_transform=lambda n: n + 5), [2, 0])) == [6, 5]


def test_an_item_that_raises_or_holds_floats_is_a_bad_sample():
    assert with_stand_ins(Mine(lambda n: (photo(n), 12 // abs(n - 3))))["__filler__"].nonzero().tolist() == [[3]]
    with pytest.raises(DataError, match="leave ToTensor"):
        labels(Mine(lambda n: (torch.zeros(3, 8, 8), n)))
    with pytest.raises(DataError, match="ZeroDivisionError"):
        load(Mine(lambda n: 1 / 0), small())


def test_a_split_of_an_image_folder_is_read_by_its_paths_and_gives_what_its_items_give(tmp_path, monkeypatch):
    folder = ImageFolder(put(tmp_path, [f"{name}/{n}.jpg" for name in "ab" for n in range(4)]))
    part = torch.utils.data.Subset(torch.utils.data.random_split(folder, [6, 2])[0], torch.tensor([4, 0, 2]))
    expected = read([part[number] for number in range(3)])
    monkeypatch.setattr(Image, "open", None)
    assert_same(read(part, on_error="raise"), expected)
