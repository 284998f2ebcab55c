"""16 frames at a stride of 4, cropped at random and resized to 224, in a DataLoader with a worker for each core."""

import itertools
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from benchmarks.data import CLIPS, Bench
from benchmarks.peers.loading import normalised, through_workers


def _numbers(count: int) -> list[int]:
    start = random.randint(0, count - 64)
    return list(range(start, start + 64, 4))


def decord(path: str) -> torch.Tensor:
    from decord import VideoReader

    reader = VideoReader(path, num_threads=1)
    return torch.from_numpy(reader.get_batch(_numbers(len(reader))).asnumpy()).permute(0, 3, 1, 2)


def torchcodec(path: str) -> torch.Tensor:
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(path, num_ffmpeg_threads=1, seek_mode="approximate")
    return decoder.get_frames_at(_numbers(len(decoder))).data


class _Clips(torch.utils.data.IterableDataset):
    def __init__(self, paths: list[str], decode: Callable[[str], torch.Tensor]) -> None:
        self._paths, self._decode = paths, decode

    def __iter__(self) -> Iterator[torch.Tensor]:
        from torchvision.transforms import v2

        transform = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
        return (transform(self._decode(path)) for path in itertools.cycle(self._paths))


def clips(bench: Bench, data: str, decode: Callable[[str], torch.Tensor]) -> Iterator[int]:
    paths = sorted(map(str, Path(bench.path(data)).rglob("*.mp4")))
    return through_workers(bench, _Clips(paths, decode), lambda batch: normalised(batch.flatten(0, 1)), CLIPS)
