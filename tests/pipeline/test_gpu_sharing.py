"""The loader beside a model on one GPU: its memory, its streams, and the tensors that it hands over."""

import io
from collections import UserDict, deque
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import pytest
import torch
from nvidia.dali import fn
from PIL import Image

import daliload
from daliload.loader.gathering import rows_of
from daliload.pipeline.cuda.memory import is_shortage
from daliload.pipeline.cuda.streams import tensors_in
from daliload.pipeline.runner import Runner
from tests.builders import encoded, joined, labelled, load, photo, small, warnings, write_samples, write_tar

KEYS = [f"{n:04d}" for n in range(64)]


@pytest.fixture(scope="module")
def late_large_photo(tmp_path_factory):
    """Sample 40 takes 144 MB when it is decoded."""
    members = labelled(range(64)) | {"0040.jpg": encoded(Image.new("RGB", (8000, 6000)))}
    return write_tar(tmp_path_factory.mktemp("large") / "a.tar", members)


def nearly_all_memory():
    return torch.empty(torch.cuda.mem_get_info()[0] - 2**26, dtype=torch.uint8, device="cuda")


@pytest.fixture
def empty_cache():
    torch.cuda.empty_cache()
    yield
    torch.cuda.empty_cache()


def keys_of(batches):
    return [key for batch in batches for key in batch["__key__"]]


@pytest.mark.gpu
def test_memory_that_torch_only_caches_serves_a_large_photo_and_is_given_back(late_large_photo, empty_cache):
    with load(late_large_photo, device="cuda", shuffle=False) as loader:
        first = next(epoch := iter(loader))
        models_peak = len(nearly_all_memory())
        assert keys_of([first, *epoch]) == KEYS
        assert torch.cuda.mem_get_info()[0] >= models_peak


@pytest.mark.gpu
def test_a_full_gpu_is_an_error_with_remedies_and_loses_no_sample(late_large_photo, empty_cache, caplog):
    with load(late_large_photo, device="cuda", shuffle=False) as loader:
        keys = next(epoch := iter(loader))["__key__"]
        model = nearly_all_memory()
        with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\..*batch_size.*max_side"):
            for batch in epoch:
                keys += batch["__key__"]
        del model
        assert keys + keys_of(epoch) == KEYS
        assert not loader.stats()["skipped"]
    assert "damaged" not in warnings(caplog)


@pytest.mark.gpu
def test_what_fails_only_on_the_gpu_gets_a_second_try_and_is_never_a_bad_sample(shards, monkeypatch):
    run, failures = Runner.run, []

    def failing(runner):
        if failures:
            raise RuntimeError(failures.pop())
        return run(runner)

    monkeypatch.setattr(Runner, "run", failing)
    with load(shards, device="cuda", shuffle=False) as loader:
        epoch = iter(loader)
        failures += ["Failed to decode sample #1"]
        first = next(epoch)
        failures += ["Failed to decode sample #2"] * 2
        with pytest.raises(RuntimeError, match=r"(?s)sample #2.*epoch 0 at sample 4.*the CPU finds no damage.*exclude"):
            next(epoch)
        assert keys_of([first, *epoch]) == KEYS[:45]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CUDA allocation failed", True),
        ("Can't allocate 72000000 bytes on device 0.", True),
        ("CUDA out of memory. Tried to allocate 20.00 MiB", True),
        ("Out of memory allocating 512 bytes (allocated so far: 0 bytes).", True),
        ("CUDA driver API error CUDA_ERROR_OUT_OF_MEMORY (2)", True),
        ("Can't allocate 72000000 bytes on host.", False),
        ("Failed to decode sample #3", False),
    ],
)
def test_each_librarys_words_for_a_full_gpu_are_known(text, expected):
    assert is_shortage(RuntimeError(text)) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["classification", "deit", "fourm7", "naflex", "segmentation"])
def test_a_batch_is_torchs_own_memory_which_is_recorded_and_can_be_saved(demo, monkeypatch, name):
    recorded = []
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, _: recorded.append(tensor))
    with load(demo(name).source(), demo(name).recipe(), device="cuda") as loader:
        batch = next(iter(loader))
    tensors = [value for value in joined([batch]).values() if torch.is_tensor(value)]
    assert len(recorded) == len(tensors)
    segments = torch.cuda.memory_snapshot()
    # A slice that DLPack has wrapped lies within a block, and torch would not know it.
    blocks = {block["address"] for segment in segments for block in segment["blocks"]}
    assert {tensor.untyped_storage().data_ptr() for tensor in recorded} <= blocks
    torch.save(batch, io.BytesIO())


@dataclass(slots=True)
class Slotted:
    pixels: torch.Tensor


class CallableMapping(UserDict):
    def __call__(self):
        pass


def test_tensors_are_found_in_any_container_and_not_in_code():
    wanted = [torch.tensor(number) for number in range(6)]
    batch = {
        "mapping": CallableMapping(a=wanted[0]),
        "frozen": MappingProxyType({"a": [(wanted[1],)]}),
        "slots": Slotted(wanted[2]),
        "plain": SimpleNamespace(a=wanted[3], model=torch.nn.Linear(1, 1), library=torch),
        "others": [deque([wanted[4]]), {wanted[5]}, "text", 1, None],
    }
    batch["itself"] = batch
    assert sorted(map(int, tensors_in(batch))) == [0, 1, 2, 3, 4, 5]


def test_rows_are_left_out_of_any_mapping():
    inputs = UserDict(ids=torch.tensor([5, 6, 7]))
    cut = rows_of({"inputs": inputs}, [True, False, True])["inputs"]
    assert (type(cut), cut["ids"].tolist(), len(inputs["ids"])) == (UserDict, [5, 7], 3)


@pytest.mark.gpu
def test_all_loaders_and_starts_share_two_streams(shards, monkeypatch):
    used, enter = set(), torch.cuda.stream
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: used.add(stream.cuda_stream) or enter(stream))
    for _ in range(3):
        with load(shards, small(), device="cuda") as loader:
            next(iter(loader))
    assert len(used) == 2


class PhotoAndMap(daliload.Recipe):
    fields = {"image": daliload.Field.image(), "map": daliload.Field("map")}
    views = {"image": daliload.View(size=8), "map": daliload.View("map", size=8)}

    def plan(self, samples, random):
        return {name: daliload.Crops([[0, 0, 8, 8]] * len(samples)) for name in self.views}


@pytest.mark.gpu
def test_only_an_input_with_jpegs_reserves_the_decoders_memory(tmp_path, monkeypatch):
    path = write_samples(tmp_path / "a.tar", [{"jpg": encoded(photo(n)), "map.png": photo(n)} for n in range(4)])
    built, decode = [], fn.decoders.image
    monkeypatch.setattr(fn.decoders, "image", lambda *given, **named: built.append(named) or decode(*given, **named))
    with load(path, PhotoAndMap(), device="cuda") as loader:
        next(iter(loader))
    paddings = [(named["device_memory_padding"], named["host_memory_padding"]) for named in built]
    assert paddings == [(16 * 2**20, 8 * 2**20), (0, 0)]
