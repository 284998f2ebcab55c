"""Random resized crop, flip and normalisation of photos, in other libraries."""

import io
import itertools
import random
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from benchmarks.data import BATCH, Bench
from benchmarks.peers.loading import MEAN, STD, normalised, on_device, shuffled_tars, through_workers
from daliload.tools.measure import endless

DALI_CROP = {"random_area": [0.08, 1], "random_aspect_ratio": [3 / 4, 4 / 3], "adjust_orientation": False}


def crop_and_flip(size: int = 224, scale: tuple[float, float] = (0.08, 1)) -> Any:
    from torchvision.transforms import v2

    return v2.Compose([v2.RandomResizedCrop(size, scale), v2.RandomHorizontalFlip()])


def decoded(content: bytes) -> torch.Tensor:
    from torchvision.io import decode_image

    return decode_image(torch.frombuffer(bytearray(content), dtype=torch.uint8), "RGB")


def pillow(bench: Bench) -> Iterator[int]:
    from torchvision import transforms as t

    transform = t.Compose([t.RandomResizedCrop(224), t.RandomHorizontalFlip(), t.ToTensor(), t.Normalize(MEAN, STD)])
    samples = shuffled_tars(bench.tars("labelled"))
    return through_workers(
        bench, samples.map(lambda s: (transform(Image.open(io.BytesIO(s["jpg"])).convert("RGB")), int(s["cls"])))
    )


def torchvision(bench: Bench, data: str = "labelled", captions: bool = False) -> Iterator[int]:
    """Workers hand over uint8, as torchvision's performance notes advise."""
    transform, label = crop_and_flip(), lambda sample: int(sample.get("cls", 0))
    if captions:
        import tokenizers

        tokenizer = tokenizers.Tokenizer.from_file(bench.path("bert.json"))
        tokenizer.enable_truncation(77)
        tokenizer.enable_padding(length=77)
        label = lambda sample: torch.tensor(tokenizer.encode(sample["txt"].decode()).ids)  # noqa: E731
    samples = shuffled_tars(bench.tars(data)).map(lambda sample: (transform(decoded(sample["jpg"])), label(sample)))
    return through_workers(bench, samples, lambda batch: normalised(batch[0]))


def multi_crop(bench: Bench) -> Iterator[int]:
    """LOCA's eleven views with their colour steps, without its patch targets."""
    from torchvision.transforms import v2

    color = v2.Compose([v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), v2.RandomGrayscale(0.2)])
    crops = [crop_and_flip(224, (0.3, 1))] * 2 + [crop_and_flip(96, (0.05, 0.3))] * 9
    images = shuffled_tars(bench.tars("labelled")).map(lambda sample: decoded(sample["jpg"]))
    views = images.map(lambda image: [color(crop(image)) for crop in crops])
    return through_workers(bench, views, lambda batch: list(map(normalised, batch)))


def through_dali(bench: Bench, data: str, graph: Callable[[Any, Any, str], Any], **options: Any) -> Iterator[int]:
    """`graph(fn, encoded images, the decoder's device)` gives the output."""
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    gpu, tars = bench.device != "cpu", bench.tars(data)
    device = "mixed" if gpu else "cpu"

    @pipeline_def(batch_size=BATCH, num_threads=bench.cores, device_id=0 if gpu else None, **options)
    def pipeline() -> Any:
        encoded = fn.readers.webdataset(paths=tars, ext=["jpg;0.png"], random_shuffle=True, initial_fill=200)
        return graph(fn, encoded, device)

    return (BATCH for _ in DALIGenericIterator(pipeline(), ["image"]))


def imagenet_graph(fn: Any, encoded: Any, device: str, layout: str = "CHW", side: int = 224) -> Any:
    """NVIDIA's own ImageNet pipeline."""
    images = fn.resize(fn.decoders.image_random_crop(encoded, device=device, **DALI_CROP), size=[side, side])
    mean, std = ([255 * value for value in values] for values in (MEAN, STD))
    return fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=fn.random.coin_flip(), output_layout=layout)


def dali(bench: Bench) -> Iterator[int]:
    return through_dali(bench, "labelled", imagenet_graph)


def bare_decoding(bench: Bench, data: str, cropped: bool) -> Iterator[int]:
    """Nothing but DALI's decoder. As in daliload, only the CPU decodes a crop."""

    def graph(fn: Any, encoded: Any, device: str) -> Any:
        if cropped and device == "cpu":
            return fn.decoders.image_random_crop(encoded, **DALI_CROP)[0, 0]
        return fn.decoders.image(encoded, device=device, adjust_orientation=False)[0, 0]

    return through_dali(bench, data, graph)


def turbo_loader(bench: Bench, tar: str, batch_size: int = BATCH, **options: Any) -> Any:
    import turboloader

    return turboloader.DataLoader(
        tar, batch_size=batch_size, num_workers=bench.cores, image_size=224, output_format="pytorch", **options
    )


def turbo(bench: Bench, data: str, antialias: bool) -> Iterator[int]:
    """TurboLoader's fused crop, flip and normalisation. It reads one tar, so it gets the first."""
    import turboloader

    options = {"train_aug": True, "shuffle": True, "transform": turboloader.ImageNetNormalize()}
    for images, _ in endless(turbo_loader(bench, bench.tars(data)[0], antialias=antialias, **options)):
        yield len(on_device(torch.as_tensor(images), bench))


def write_turbo_raw(bench: Bench) -> None:
    """Each photo squashed to 384 pixels square, which leaves a crop some room. It takes one tar, so all are joined."""
    import turboloader

    if Path(bench.path("raw.tbl")).exists():
        return
    with tarfile.open(bench.path("joined.tar"), "w") as joined:
        for path in bench.tars("labelled"):
            with tarfile.open(path) as tar:
                for member in tar:
                    joined.addfile(member, tar.extractfile(member))
    turboloader.preprocess_to_tbl(bench.path("joined.tar"), bench.path("raw.tbl"), 384, num_workers=bench.cores)
    Path(bench.path("joined.tar")).unlink()


def turbo_raw(bench: Bench) -> Iterator[int]:
    import turboloader

    loader = turboloader.TblRawImageLoader(bench.path("raw.tbl"), BATCH, train_aug=True, image_size=224, hflip_prob=0.5)
    for images, _ in endless(loader):
        yield len(on_device(torch.as_tensor(images), bench))


def spdl(bench: Bench) -> Iterator[int]:
    """A thread for each batch, with the crop, the resize and the flip in FFmpeg's filter graph."""
    import spdl.io
    import spdl.pipeline
    from torchvision.transforms import RandomResizedCrop

    def members() -> Iterator[bytes]:
        for tar in itertools.cycle(bench.tars("labelled")):
            with open(tar, "rb") as file:
                yield from (content for name, content in spdl.io.iter_tarfile(file) if name.endswith(".jpg"))

    def batches() -> Iterator[list[bytes]]:
        images = members()
        return iter(lambda: list(itertools.islice(images, BATCH)), None)

    def decode(content: bytes) -> Any:
        packets = spdl.io.demux_image(content)
        image = torch.empty(1).expand(3, packets.height, packets.width)
        top, left, height, width = RandomResizedCrop.get_params(image, [0.08, 1], [3 / 4, 4 / 3])
        steps = f"crop={width}:{height}:{left}:{top},scale=224:224:flags=bilinear:threads=1,format=rgb24"
        if random.random() < 0.5:
            steps += ",hflip"
        return spdl.io.decode_packets(packets, filter_desc=steps)

    def load(contents: list[bytes]) -> torch.Tensor:
        torch.set_num_threads(1)
        levels = spdl.io.to_torch(spdl.io.convert_frames(list(map(decode, contents))))
        return normalised(on_device(levels, bench).permute(0, 3, 1, 2))

    load([next(members())])  # A missing FFmpeg shows here; the pipeline would only log it.
    stages = spdl.pipeline.PipelineBuilder().add_source(batches()).pipe(load, concurrency=bench.cores)
    pipeline = stages.add_sink(2).build(num_threads=bench.cores + 1, max_failures=0)
    with pipeline.auto_stop():
        yield from map(len, pipeline)


def energon(bench: Bench) -> Iterator[int]:
    """Raw bytes into a task encoder, with torchvision's decoder and uint8 batches."""
    from megatron import energon as e

    folder = Path(bench.path("energon"))
    if not (folder / ".nv-meta/dataset.yaml").exists():
        folder.mkdir(exist_ok=True)
        for tar in map(Path, bench.tars("labelled")):
            (folder / tar.name).unlink(missing_ok=True)
            (folder / tar.name).hardlink_to(tar)
        options = ["--non-interactive", "--force-overwrite", "--split-ratio=1,0,0", "--sample-type=CrudeWebdataset"]
        subprocess.run(
            [sys.executable, "-m", "megatron.energon.cli.main", "prepare", *options, folder],
            check=True,
            capture_output=True,
        )
    transform = crop_and_flip()

    @e.stateless
    def cook(sample: dict[str, Any]) -> Any:
        return e.ImageClassificationSample(
            **e.basic_sample_keys(sample), image=transform(decoded(sample["jpg"])), label=int(sample["cls"])
        )

    class Encoder(e.DefaultTaskEncoder):
        decoder = None
        cookers = [e.Cooker(cook)]

    workers = e.WorkerConfig(rank=0, world_size=1, num_workers=bench.cores)
    options = {"batch_size": BATCH, "shuffle_buffer_size": 200, "max_samples_per_sequence": 100}
    for batch in e.get_loader(e.get_train_dataset(folder, worker_config=workers, task_encoder=Encoder(), **options)):
        yield len(normalised(on_device(batch.image, bench)))


def loca(bench: Bench) -> Iterator[int]:
    """The original's own operators and config under tf.data. That config never blurs."""
    import tensorflow as tf
    from scenic.dataset_lib.big_transfer import builder
    from scenic.dataset_lib.big_transfer.preprocessing import ops as general_operators  # noqa: F401
    from scenic.projects.loca import ops as own_operators  # noqa: F401
    from scenic.projects.loca.configs import loca_imnet1k_base16

    tf.config.set_visible_devices([], "GPU")
    photos = tf.data.Dataset.from_tensor_slices({"image": [path.read_bytes() for path in bench.photos[:200]]})
    steps = builder.get_preprocess_fn(loca_imnet1k_base16.get_config().dataset_configs.pp_train)
    batches = photos.repeat().shuffle(200).map(steps, tf.data.AUTOTUNE).batch(BATCH).prefetch(2)
    return (BATCH for _ in batches)
