"""DALI's iterators, and a user's own graph."""

import io
import itertools

import numpy as np
import pytest
import torch
from nvidia.dali import fn, pipeline_def
from nvidia.dali.auto_aug import trivial_augment
from nvidia.dali.plugin.pytorch import LastBatchPolicy
from PIL import Image

import daliload
from daliload import DALIClassificationIterator, DALIGenericIterator, Field, Graph
from tests.builders import encoded, labelled, load, photo, put, read, small, write_shards, write_tar
from tests.drop_in.sets import DEVICES
from tests.drop_in.test_data_loader import undecodable

FIELDS = {"image": Field.image(), "label": Field.label("label")}


@pytest.fixture(scope="module")
def ten(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("ten"), [10])


def labels(batches):
    return [data[0]["label"].flatten().tolist() for data in batches]


def test_the_iterator_waits_for_reset_which_acts_only_at_an_epochs_end(ten):
    iterator = DALIClassificationIterator(load(ten, shuffle=False), reader_name="Reader")
    first = next(iterator)
    assert list(first[0]) == ["data", "label"] and first[0]["label"].shape == (4, 1)
    iterator.reset()
    assert labels(iterator) == [[4, 5, 6, 7], [8, 9]]
    assert next(iterator, None) is None
    iterator.reset()
    assert labels([iterator.next() for _ in range(3)]) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    iterator.reset()
    assert len(labels(iterator)) == len(labels(iterator)) == 3


def test_auto_reset_goes_on_to_the_next_epoch_under_new_names(ten):
    iterator = DALIGenericIterator([load(ten, drop_last=True)], {"x": "image", "label": "label"}, auto_reset="yes")
    found = [next(iterator, None) for _ in range(5)]
    loader = load(ten)
    assert found[2] is None and list(found[0][0]) == ["x", "label"]
    assert labels(found[:2] + found[3:]) == [batch["label"].tolist() for _ in range(2) for batch in loader]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("policy", "sizes", "size"),
    [(LastBatchPolicy.DROP, [4, 4], 10), (LastBatchPolicy.PARTIAL, [4, 4, 2], 10), (LastBatchPolicy.FILL, [4] * 3, 12)],
)
def test_the_last_batch_policy_holds_whatever_the_loader_was_built_with(ten, policy, sizes, size, shuffle):
    iterator = DALIGenericIterator(load(ten, shuffle=shuffle), ["label", "__key__"], last_batch_policy=policy)
    batches = list(iterator)
    assert [len(data[0]["__key__"]) for data in batches] == list(map(len, labels(batches))) == sizes
    assert len(set(itertools.chain(*labels(batches)))) == min(sum(sizes), 10)
    assert (len(iterator), iterator.size, iterator._size) == (len(sizes), size, size)


def test_by_default_no_sample_is_dropped_and_an_evaluation_refuses_that(ten):
    batches = labels(DALIClassificationIterator(load(ten)))
    assert list(map(len, batches)) == [4, 4, 4] and set(itertools.chain(*batches)) == set(range(10))
    with pytest.raises(ValueError, match="PARTIAL"):
        DALIClassificationIterator(load(ten, evaluation=True), last_batch_policy=LastBatchPolicy.DROP)


def test_an_unknown_key_or_a_pipeline_is_refused_with_the_way_on(ten):
    with pytest.raises(ValueError, match=r"\{'data': 'image'\}"):
        next(DALIGenericIterator(load(ten), ["data", "label"]))
    with pytest.raises(TypeError, match=r"daliload\.Graph"):
        DALIGenericIterator([object()], ["data"])


def augmenting(device):
    def augment(label, image):
        pixels = fn.decoders.image_random_crop(image, device="mixed" if device == "cuda" else "cpu")
        pixels = trivial_augment.trivial_augment_wide(fn.resize(pixels, size=[16, 16]))
        if fn.random.coin_flip():
            pixels = fn.brightness(pixels, brightness=fn.random.uniform(range=[0.2, 0.9]))
        return fn.crop_mirror_normalize(pixels, mirror=fn.random.coin_flip()), label

    return Graph(augment, FIELDS, ["data", "label"])


@pytest.mark.parametrize("device", DEVICES)
def test_a_graph_with_conditionals_resumes_with_the_same_pixels(ten, device):
    def opened(**options):
        return DALIClassificationIterator(load(ten, augmenting(device), batch_size=3, device=device, **options))

    def pixels(batches):
        return [data[0]["data"].cpu().numpy().tobytes() for data in batches]

    iterator = opened()
    first = pixels(itertools.islice(iterator, 2))
    resumed = opened(num_workers=1)
    resumed.load_state_dict(iterator.state_dict())
    rest = pixels(iterator) + pixels(iterator)
    assert pixels(resumed) + pixels(resumed) == rest
    assert len(set(first + rest)) == 8


def test_each_operator_sample_rank_and_epoch_draws_its_own_unless_they_share_a_seed(ten):
    def draws(label):
        return *(fn.random.uniform(seed=seed) for seed in (-1, -1, 5, 5)), label

    recipe = Graph(draws, {"label": Field.label("cls")}, [*"abcd", "label"])
    loaders = [load(ten, recipe, batch_size=5, rank=rank, world_size=2) for rank in range(2)]
    batches = [batch for loader in loaders for _ in range(2) for batch in loader]
    assert len({draw for batch in batches for key in "abc" for draw in batch[key].tolist()}) == 60
    assert all(torch.equal(batch["c"], batch["d"]) for batch in batches)


@pytest.mark.parametrize("device", DEVICES)
def test_a_graph_gets_each_samples_own_bytes_and_never_a_bad_one_or_a_blank(tmp_path, device):
    members = labelled(range(9)) | {f"{n:04d}.bin": bytes([n, 7]) for n in range(9)}
    members |= {"0002.jpg": b"text", "0005.jpg": undecodable(), "0006.jpg": encoded(photo(6), "GIF")}

    def decode(stored, label, extra):
        return fn.crop(fn.decoders.image(stored), crop=[30, 30], crop_pos_x=0, crop_pos_y=0), label, extra

    recipe = Graph(decode, FIELDS | {"bin": Field("bin")}, ["data", "label", "bin"])
    found = read(write_tar(tmp_path / "0.tar", members), recipe, batch_size=4, device=device)
    assert found["label"].dtype == torch.int32 and found["label"].tolist() == [[n] for n in (0, 1, 3, 4, 6, 7, 8)]
    for key, data, extra in zip(found["__key__"], found["data"], found["bin"], strict=True):
        expected = np.asarray(Image.open(io.BytesIO(members[f"{key}.jpg"])).convert("RGB"))[:30, :30]
        assert np.abs(data.numpy() - expected.astype(int)).mean() < 1 and extra.tolist() == [int(key), 7]


def test_a_graph_serves_a_mixture_and_need_not_use_every_field(ten):
    recipe = Graph(lambda image, label: label + 1, FIELDS, ["label"])
    mixture = daliload.Mixture([daliload.Part(ten), daliload.Part(ten, weight=2)])
    found = read(mixture, recipe, epoch_size=16, shuffle=True)
    assert found["label"].flatten().tolist() == [int(key) + 1 for key in found["__key__"]]
    with pytest.raises(ValueError, match="same Graph"):
        load(daliload.Mixture([daliload.Part(ten), daliload.Part(ten, recipe=small())]), recipe, epoch_size=8)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image, label: fn.external_source(lambda: np.zeros((4, 1))), "could not restore"),
        (lambda image, label: fn.readers.file(files=[__file__])[1], "could not restore"),
        (lambda image, label: (label, label), "for each of its outputs"),
        (lambda image, label: image, "differ in shape"),
        (lambda image, label, crop: label, "functools.partial"),
        (pipeline_def(lambda: None), "@pipeline_def"),
    ],
)
def test_a_graph_that_cannot_be_served_is_refused_with_the_cause(ten, function, message):
    with pytest.raises(ValueError, match=message):
        read(ten, Graph(function, FIELDS, ["label"]))


def test_folders_that_dali_would_number_otherwise_need_a_choice(tmp_path):
    root = put(tmp_path, ["1/a.jpg", "10/a.jpg", "2/a.jpg"])
    recipe = daliload.Graph(
        lambda image, label: label, {"image": daliload.Field.image(), "label": daliload.Field.label()}, ["label"]
    )

    def by_folder(**options):
        batch = read(daliload.Source(root, **options), recipe)
        return dict(zip(batch["__key__"], batch["label"].flatten().tolist(), strict=True))

    with pytest.raises(daliload.DataError, match="named by numbers"):
        by_folder()
    assert by_folder(classes=["1", "10", "2"]) == {"1/a": 0, "10/a": 1, "2/a": 2}
    assert by_folder(label_offset=0) == {"1/a": 1, "10/a": 10, "2/a": 2}
