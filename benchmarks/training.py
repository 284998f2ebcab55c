"""Trains a real model from each loader. Synthetic batches give the rate that no loader can exceed."""

import itertools
from collections.abc import Callable, Iterator

import torch

import daliload
from benchmarks.data import Bench
from benchmarks.peers import images, loading

MODELS = {"ResNet-50": "resnet50", "ViT-S": "vit_small_patch16_224"}  # timm's names
CLASSES = 1000
# Normalised float32 [batch, 3, 224, 224] in the channels_last format, and int64 [batch], both on the device.
Batches = Iterator[tuple[torch.Tensor, torch.Tensor]]


def train(bench: Bench, model_name: str, batches_of: Callable[[Bench], Batches]) -> Iterator[int]:
    """One optimizer step for each batch. Nothing is read back, so the host does not wait for a GPU."""
    import timm

    gpu = bench.device != "cpu"
    torch.backends.cudnn.benchmark = True
    model = timm.create_model(model_name, num_classes=CLASSES).to(bench.device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step(pixels: torch.Tensor, labels: torch.Tensor) -> int:
        with torch.autocast(bench.device, torch.bfloat16, enabled=gpu):
            loss = torch.nn.functional.cross_entropy(model(pixels), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return len(labels)

    # The first step tunes cuDNN for seconds. A loader would build up a backlog meanwhile, which would pass for speed.
    step(*next(synthetic(bench)))
    if gpu:
        torch.cuda.synchronize()
    batches = batches_of(bench)
    while True:
        # A DataLoader's workers deliver in waves, a batch each. So only whole waves are timed.
        yield sum(step(*next(batches)) for _ in range(bench.cores))


def synthetic(bench: Bench) -> Batches:
    pixels = torch.randn(bench.training_batch, 224, 224, 3, device=bench.device).permute(0, 3, 1, 2)
    labels = torch.randint(CLASSES, (bench.training_batch,), device=bench.device)
    return itertools.repeat((pixels, labels))


def ours(bench: Bench) -> Batches:
    loader = daliload.Loader(
        bench.path("labelled"),
        daliload.preset("classification", channels_last=True),
        batch_size=bench.training_batch,
        epoch_size=10**9,
        device=bench.device,
        as_tuple=("image", "label"),
    )
    return iter(loader)


def dataloader(bench: Bench) -> Batches:
    """A worker for each core, pinned memory, and uint8 batches that the device normalises."""
    transform = images.crop_and_flip()
    samples = loading.shuffled_tars(bench.tars("labelled"))
    pairs = samples.map(lambda sample: (transform(images.decoded(sample["jpg"])), int(sample["cls"])))
    for levels, labels in loading.from_workers(bench, pairs, bench.training_batch):
        yield loading.normalised(levels, torch.channels_last), labels


def plain_dali(bench: Bench) -> Batches:
    """NVIDIA's ImageNet pipeline, which reads the photos as loose files."""
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.plugin.pytorch import DALIClassificationIterator

    gpu = bench.device != "cpu"

    @pipeline_def(batch_size=bench.training_batch, num_threads=bench.cores, device_id=0 if gpu else None)
    def pipeline() -> object:
        files = list(map(str, bench.photos))
        classes = [number % CLASSES for number in range(len(files))]
        encoded, labels = fn.readers.file(files=files, labels=classes, random_shuffle=True, initial_fill=200)
        pixels = images.imagenet_graph(fn, encoded, "mixed" if gpu else "cpu", layout="HWC")
        return pixels, labels.gpu() if gpu else labels

    for (batch,) in DALIClassificationIterator(pipeline()):
        yield batch["data"].permute(0, 3, 1, 2), batch["label"].flatten().long()
