"""`daliload.DataLoader` gives torch's batches, whatever the data set does."""

import contextlib
import copy
import io
import itertools
import logging
import multiprocessing
import pickle
import random
from collections import namedtuple

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from torch.utils import data as theirs
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

import daliload
from tests.builders import encoded, photo, put, wait_until
from tests.drop_in.sets import DEVICES, EVALUATE, TRAIN, Held, as_torch, assert_alike, folder, moved, ours, photos, rows

WORKERS = pytest.mark.parametrize("num_workers", [0, 2])
Pair = namedtuple("Pair", "image index")


@WORKERS
@pytest.mark.parametrize("device", DEVICES)
def test_an_image_folder_is_read_by_dali_and_stays_as_it_was(tmp_path, num_workers, device, monkeypatch):
    dataset = folder(tmp_path, EVALUATE, 10)
    before = dict(vars(dataset))
    loader = as_torch(dataset, num_workers=num_workers, device=device)
    assert isinstance(loader, theirs.DataLoader) and loader.dataset is dataset and vars(dataset) == before
    assert loader.stats()["transform"].endswith("DALI runs Resize, CenterCrop, ToTensor")
    assert loader.stats()["samples"] == 10

    opened, real_open = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(file) or real_open(file))
    assert {tensor.device.type for batch in ours(dataset, device=device) for tensor in batch} == {device}
    assert len(opened) == 1  # to see what `__getitem__` does


def test_the_log_says_once_what_runs_where(tmp_path, caplog):
    loader = ours(folder(tmp_path, v1.Compose([v1.Lambda(lambda image: image), EVALUATE])))
    with caplog.at_level(logging.INFO, "daliload"):
        list(loader), list(loader)
    assert caplog.messages == [
        "On cpu, DALI runs Resize, CenterCrop, ToTensor; Python runs Lambda, since Lambda has no rule."
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"drop_last": True},
        {"batch_size": None},
        {"sampler": [5, 1, 1, 0, 2]},
        {"batch_sampler": [[0], [5, 4, 3], [1, 1]]},
        {"collate_fn": list},
        {"collate_fn": lambda items: {"sum": sum(image for image, _ in items) / 4}, "num_workers": 1},
        {"num_workers": 2, "prefetch_factor": 1, "persistent_workers": True, "timeout": 100, "in_order": True},
        {"sampler": []},
    ],
    ids=",".join,
)
def test_torchs_arguments_act_as_in_torch(options):
    with ours(Held(photos(), EVALUATE), **options) as loader:
        reference = theirs.DataLoader(
            loader.dataset, **({} if "batch_sampler" in options else {"batch_size": 4}) | options
        )
        for _ in range(2):
            assert_alike(list(loader), list(reference))


def test_subsets_and_concatenations_are_seen_through_and_each_part_keeps_its_own_transform(tmp_path):
    other = v1.Compose([v1.Resize((16, 16)), v1.RandomVerticalFlip(1), v1.ToTensor()])
    parts = [folder(tmp_path / "a", EVALUATE), Held(photos(), other), folder(tmp_path / "b", EVALUATE, 5)]
    assert moved(as_torch(theirs.Subset(theirs.ConcatDataset(parts), range(22, 1, -1)), num_workers=1))


class Shaped(Held):
    def __init__(self, shape):
        super().__init__(photos(), EVALUATE)
        self.shape = shape

    def __getitem__(self, index):
        return self.shape(self.transform, self.images[index], index)


@WORKERS
@pytest.mark.parametrize("collate_fn", [None, list])
@pytest.mark.parametrize(
    "shape",
    [
        lambda transform, image, index: transform(image),
        lambda transform, image, index: {"name": str(index), "inner": [Pair(transform(image), np.int32(index))]},
        lambda transform, image, index: (transform(image), transform(image.rotate(180)), torch.arange(9)[index]),
        lambda transform, image, index: [transform(image)] * 2,
    ],
    ids=["alone", "nested", "two views", "one view twice"],
)
def test_an_item_of_any_structure_is_moved(shape, collate_fn, num_workers):
    assert moved(as_torch(Shaped(shape), collate_fn=collate_fn, num_workers=num_workers))


def swallowing(transform, image, index):
    while True:
        try:
            return transform(image) * 0.5
        except Exception:
            continue


def in_place(transform, image, index):
    pixels = transform(image)
    pixels[0] = 0
    return pixels


USES = {
    "arithmetic": lambda transform, image, index: 1 - transform(image),
    "its shape": lambda transform, image, index: (pixels := transform(image), pixels.shape[-1]),
    "its type": lambda transform, image, index: (pixels := transform(image), torch.is_tensor(pixels)),
    "stacked": lambda transform, image, index: torch.stack([transform(image)] * 2),
    "NumPy": lambda transform, image, index: torch.from_numpy(np.array(transform(image)).copy()),
    "in place": in_place,
    "swallowing errors": swallowing,
}


@pytest.mark.filterwarnings("ignore:__array__")
@pytest.mark.parametrize("name", USES)
def test_a_result_that_getitem_uses_stays_in_the_workers(name):
    assert "does more with the transform's result" in as_torch(Shaped(USES[name]), levels=0).stats()["transform"]


@WORKERS
@pytest.mark.parametrize("name", ["arithmetic", "in place", "swallowing errors"])
def test_a_result_that_only_some_items_use_is_right_in_those(name, num_workers):
    def shape(transform, image, index):
        return USES[name](transform, image, index) if index in (0, 1, 2) else transform(image)

    assert moved(as_torch(Shaped(shape), batch_size=2, num_workers=num_workers))


class Forgiving(datasets.ImageFolder):
    def __getitem__(self, index):
        while True:
            try:
                return self.transform(self.loader(self.samples[index][0]).convert("RGB")), index
            except:  # noqa: E722
                index = (index + 1) % len(self)


def test_a_bare_except_does_not_hide_that_a_placeholder_was_used(tmp_path):
    assert moved(as_torch(folder(tmp_path, EVALUATE, kind=Forgiving)))

    def shape(transform, image, index):
        try:
            return transform(image).flip(-1) if index < 3 else transform(image)
        except:  # noqa: E722
            return torch.zeros(3, 16, 16)

    assert moved(as_torch(Shaped(shape)))


def test_a_cache_of_only_some_results_is_an_error_with_its_fix():
    cache = {}
    loader = ours(
        Shaped(
            lambda transform, image, index: cache.setdefault(index, transform(image)) if index < 2 else transform(image)
        )
    )
    list(loader)
    with pytest.raises(daliload.DataError, match="Lambda"):
        list(loader)


def test_a_transform_that_the_workers_set_for_themselves_acts():
    other = v1.Compose([v1.Resize(20), v1.CenterCrop(8), v1.ToTensor()])
    start = lambda _: setattr(theirs.get_worker_info().dataset, "transform", other)  # noqa: E731
    found = list(ours(Held(photos(), EVALUATE), num_workers=1, worker_init_fn=start))
    assert_alike(found, list(theirs.DataLoader(Held(photos(), other), 4)))


def test_a_step_of_v2_leaves_an_array_as_it_is():
    as_torch(Held([np.array(photo(0))], v2.Compose([v2.RandomHorizontalFlip(1), v2.ToImage()])))


def test_a_type_that_is_added_to_torchs_collating_is_known(monkeypatch):
    monkeypatch.setitem(theirs._utils.collate.default_collate_fn_map, range, lambda batch, **_: len(batch))
    assert moved(as_torch(Shaped(lambda transform, image, index: (transform(image), range(index)))))


class Caching(Held):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.cache = {}

    def __getitem__(self, index):
        return self.cache.setdefault(index, super().__getitem__(index))


class CachingFiles(datasets.ImageFolder):
    cache = {}

    def __getitem__(self, index):
        image = self.cache.setdefault(index, self.loader(self.samples[index][0]))
        return self.transform(image), index


def test_no_placeholder_gets_into_a_cache_of_the_users(tmp_path):
    assert "keeps the transform's result" in as_torch(Caching(photos(), EVALUATE)).stats()["transform"]
    assert moved(as_torch(folder(tmp_path, EVALUATE, kind=CachingFiles)))
    assert all(type(image) is Image.Image for image in CachingFiles.cache.values())


@pytest.mark.parametrize("mask_first", [False, True])
def test_an_image_and_a_mask_that_share_a_seed_keep_one_crop(mask_first):
    for_masks = copy.deepcopy(TRAIN)

    def shape(transform, image, index):
        state = torch.get_rng_state()
        first = (for_masks if mask_first else transform)(image)
        torch.set_rng_state(state)
        return first, (transform if mask_first else for_masks)(image)

    dataset = Shaped(shape)
    dataset.transform = TRAIN
    assert all(torch.equal(first, second) for first, second in ours(dataset))


class TwoCrops:
    def __init__(self, base):
        self.base = base

    def __call__(self, image):
        return [self.base(image), self.base(image)]


def test_a_chain_within_an_object_of_the_users_is_moved_and_each_call_draws_anew(tmp_path):
    assert moved(as_torch(folder(tmp_path, TwoCrops(EVALUATE))))
    (first, second), _ = next(iter(ours(folder(tmp_path, TwoCrops(TRAIN)))))
    assert (first != second).flatten(1).any(1).all()


class Opening(Held):
    reads = 0

    def __getitem__(self, index):
        self.reads += 1
        with Image.open(io.BytesIO(self.images[index])) as image:
            return self.transform(image), index


@WORKERS
def test_an_image_that_is_only_opened_is_decoded_by_dali(num_workers, monkeypatch):
    dataset = Opening([encoded(image, kind) for image in photos(4) for kind in ("JPEG", "PNG", "BMP")], EVALUATE)
    assert moved(as_torch(dataset, num_workers=num_workers))
    loaded, load = [], ImageFile.ImageFile.load
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda image: loaded.append(image.format) or load(image))
    before = dataset.reads
    list(ours(dataset))
    assert set(loaded) == {"BMP"} and dataset.reads >= before + 12


class Refilling(Held):
    buffer = np.zeros((40, 48, 3), np.uint8)

    def __getitem__(self, index):
        self.buffer[:] = photo(index)
        return self.transform(self.buffer), index


def test_an_array_that_is_filled_anew_gives_each_items_own_pixels():
    assert moved(as_torch(Refilling(range(9), v1.Compose([v1.ToPILImage(), v1.ToTensor()])), levels=0.01))


@WORKERS
def test_images_of_other_sizes_or_modes_than_the_rest_are_as_in_torch(num_workers):
    images = [photo(0, 20, 30), photo(1).convert("L"), photo(2).convert("RGBA"), *map(photo, range(6))]
    assert moved(as_torch(Held(images, v1.ToTensor()), collate_fn=list, num_workers=num_workers))
    assert not moved(as_torch(Held(photos(), v1.Compose([v1.Resize(20), v1.ToTensor()])), collate_fn=list))


def test_a_collate_fn_gets_tensors_of_torchs_class_and_mixup_draws_by_position():
    transform = v2.Compose([v2.ToImage(), v2.Resize((16, 16)), v2.ToDtype(torch.float32, scale=True)])
    assert type(next(iter(ours(Held(photos(), transform), collate_fn=list)))[0][0]) is tv_tensors.Image

    def mixed(**options):
        collate_fn = lambda items: v2.MixUp(num_classes=6)(*theirs.default_collate(items))  # noqa: E731
        return list(ours(Held(photos(), transform), collate_fn=collate_fn, seed=1, **options))

    assert_alike(mixed(num_workers=2), mixed(), levels=0)
    assert len({target.max().item() for _, target in mixed()}) == 2


def odd_files():
    image, exif = photo(7), Image.Exif()
    exif[274] = 6
    deep = np.asarray(image.convert("L"), np.uint16)
    return {
        "turned.jpg": encoded(image, exif=exif),
        "grey.jpg": encoded(image.convert("L")),
        "cmyk.jpg": encoded(image.convert("CMYK")),
        "png.jpg": encoded(image, "PNG"),
        "alpha.png": encoded(Image.merge("RGBA", (*image.split(), image.split()[0])), "PNG"),
        "palette.png": encoded(image.quantize(4), "PNG", bits=2),
        "dark.png": encoded(Image.fromarray(deep), "PNG"),
        "deep.png": encoded(Image.fromarray(deep * 2), "PNG"),
        "a.webp": encoded(image, "WEBP"),
        "a.bmp": encoded(image, "BMP"),
        "pcx.png": encoded(image, "PCX"),
        "cut.jpg": encoded(image)[:-200],
        "cut.png": encoded(image, "PNG")[:-900] + encoded(image, "PNG")[-12:],
        "z.jpg": encoded(image),
    }


@WORKERS
@pytest.mark.parametrize("device", DEVICES)
def test_any_file_that_torch_reads_gives_its_pixels(tmp_path, monkeypatch, num_workers, device):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    put(tmp_path, {f"a/{name}": content for name, content in odd_files().items()})
    assert moved(as_torch(datasets.ImageFolder(tmp_path, EVALUATE), num_workers=num_workers, device=device))


def undecodable():
    content = bytearray(encoded(photo(0), "PNG"))
    content[60:400] = bytes(340)
    return bytes(content)


@WORKERS
@pytest.mark.parametrize("damage", ["missing", "no image", "undecodable"])
def test_a_bad_file_raises_torchs_error_with_its_index_or_gets_a_stand_in(tmp_path, damage, num_workers):
    dataset = folder(tmp_path, EVALUATE)
    good = rows(ours(dataset))
    (tmp_path / "05/1.jpg").unlink()
    if damage != "missing":
        (tmp_path / "05/1.jpg").write_bytes(b"text" if damage == "no image" else undecodable())
    with pytest.raises(OSError) as torchs:
        dataset[5]

    loader = ours(dataset, num_workers=num_workers)
    batches = iter(loader)
    first = next(batches)
    with pytest.raises(type(torchs.value), match="index 5"):
        next(batches)
    assert loader.state_dict()["offset"] == 4
    assert rows([first, *batches]) == good[:4] + good[8:]

    skipping = ours(dataset, num_workers=num_workers, on_error="skip")
    found = rows(skipping)
    assert [label for label, _ in found] == [0, 1, 2, 3, 4, 6, 6, 7, 8, 9, 10, 11]
    assert found[:5] + found[6:] == good[:5] + good[6:] and skipping.stats()["skipped"] == 1


class Failing:
    def __init__(self, bad, error=KeyError):
        self.bad, self.error = bad, error

    def __len__(self):
        return 100

    def __getitem__(self, index):
        if index in self.bad:
            raise self.error
        return index


def test_a_stand_in_is_never_a_held_out_sample_and_too_many_are_an_error():
    loader = ours(Failing({10, 30}), sampler=[10, 30, 50], batch_size=1, on_error="skip")
    assert torch.cat(list(loader)).tolist() == [50, 50, 50]
    with pytest.raises(daliload.DataError, match="samples are bad"):
        list(ours(Failing(range(0, 100, 2)), on_error="skip"))


@WORKERS
def test_stop_iteration_from_an_item_does_not_end_the_epoch(num_workers):
    with pytest.raises(RuntimeError, match="StopIteration at index 9"):
        list(ours(Failing({9}, StopIteration), num_workers=num_workers))


class InBatches(Failing):
    def __getitems__(self, indices):
        return [(self[index], len(indices)) for index in indices]


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16, torch.complex64])
@pytest.mark.parametrize("length", [0, 3, 50_000])
def test_tensors_of_any_type_and_size_come_from_the_workers_as_they_were(dtype, length):
    values = torch.arange(40 * length).remainder(7).view(40, length).to(dtype)
    as_torch(theirs.TensorDataset(values, torch.arange(40)), batch_size=1, num_workers=1)


def test_getitems_gets_whole_batches():
    as_torch(theirs.Subset(InBatches(()), range(10)))
    assert next(iter(ours(InBatches({1}), on_error="skip")))[0].tolist() == [0, 2, 2, 3]


def mark_worker(number):
    theirs.get_worker_info().dataset.mark = number


class Marked(Held):
    def __getitem__(self, index):
        return self.transform(self.images[index]), self.mark, theirs.get_worker_info().id


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_are_set_up_as_torchs_are(context):
    workers = 2 if context == "fork" else 1
    options = {"num_workers": workers, "worker_init_fn": mark_worker, "multiprocessing_context": context}
    loader = ours(Marked(photos(), EVALUATE), batch_size=2, **options)
    expected = [([n % workers] * 2,) * 2 for n in range(3)]
    assert [(marks.tolist(), ids.tolist()) for _, marks, ids in loader] == expected
    assert moved(loader)


@WORKERS
def test_a_transform_that_is_changed_between_epochs_acts(num_workers):
    loader = ours(Held(photos(), EVALUATE), num_workers=num_workers)
    list(loader)
    loader.dataset.transform = v1.Compose([v1.Resize((8, 8)), v1.ToTensor()])
    assert {images.shape[-1] for images, _ in loader} == {8}
    loader.dataset.transform.transforms[0].size = (8, 12)
    assert {images.shape[-1] for images, _ in loader} == {12} and moved(loader)
    loader.dataset.transform.transforms.insert(1, v1.RandomHorizontalFlip(1))
    assert_alike(list(loader), list(theirs.DataLoader(loader.dataset, 4)))


@pytest.mark.parametrize("transform", [EVALUATE, v1.Compose([EVALUATE, torch.neg])])
def test_workers_end_with_their_epoch(transform):
    before = set(multiprocessing.active_children())
    loader = ours(Held(photos(), transform), num_workers=2)
    assert len(list(itertools.islice(loader, 2))) == 2
    assert set(multiprocessing.active_children()) <= before


@WORKERS
def test_quick_batches_that_go_together_keep_their_own_images_errors_and_storage(tmp_path, num_workers):
    dataset = folder(tmp_path, TRAIN, 60)
    expected = rows(ours(dataset, batch_size=60, seed=0))
    (tmp_path / "40/1.jpg").write_bytes(undecodable())
    (tmp_path / "45/1.jpg").unlink()
    batches, found = iter(ours(dataset, batch_size=2, seed=0, num_workers=num_workers)), []
    for _ in range(30):
        with contextlib.suppress(OSError):
            found.append(next(batches))
    assert rows(found) == [row for row in expected if row[0] not in (40, 41, 44, 45)]
    assert {images.untyped_storage().nbytes() for images, _ in found} == {2 * 3 * 16 * 16 * 4}


@pytest.mark.parametrize("persistent_workers", [False, True])
def test_iterators_may_be_nested_or_dropped_and_leave_no_process(persistent_workers):
    before = set(multiprocessing.active_children())
    loader = ours(Held(photos(), EVALUATE), batch_size=2, num_workers=1, persistent_workers=persistent_workers)
    next(iter(loader))
    pairs = [(outer[0].item(), inner[0].item()) for _, outer in loader for _, inner in loader]
    assert pairs == [(outer, inner) for outer in (0, 2, 4) for inner in (0, 2, 4)]
    loader.close()
    wait_until(lambda: set(multiprocessing.active_children()) <= before, 20)


def test_a_loader_can_be_pickled_within_an_epoch():
    loader = ours(Held(photos(), TRAIN), shuffle=True)
    next(iter(loader))
    assert rows(pickle.loads(pickle.dumps(loader))) == rows(loader)


def test_the_cache_serves_the_second_epoch(tmp_path):
    loader = as_torch(folder(tmp_path, EVALUATE), decoder=daliload.Decoder(cache_bytes="10MB"))
    assert rows(loader) == rows(ours(loader.dataset)) and loader.stats()["cache_hits"] >= 12


def test_an_iterable_data_set_is_refused_with_the_way_on():
    class Stream(theirs.IterableDataset):
        def __iter__(self):
            yield 0

    with pytest.raises(TypeError, match=r"daliload\.Loader"):
        ours(Stream())


@pytest.mark.parametrize("transform", [TRAIN, v1.Compose([TRAIN, lambda pixels: pixels + random.random()])])
def test_the_training_processs_generators_are_left_as_they_were(transform):
    def draws(between):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        np.random.normal()  # NumPy now holds a second one back.
        between()
        return random.random(), np.random.normal(), torch.rand(()).item()

    loader = ours(Held(photos(), transform), shuffle=True, collate_fn=lambda items: torch.rand(1))
    assert draws(lambda: list(loader)) == draws(lambda: None)


@pytest.mark.gpu
def test_pin_memory_alone_puts_only_the_images_on_the_gpu():
    images, labels = next(iter(daliload.DataLoader(Held(photos(), EVALUATE), 4, pin_memory=True)))
    assert images.is_cuda and not labels.is_cuda
    assert not next(iter(daliload.DataLoader(Held(photos(), EVALUATE), 4)))[0].is_cuda
