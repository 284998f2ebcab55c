"""The loaders of apple/ml-4m, if its `fourm` package can be imported; and webdataset merely reading the same tars."""

from collections.abc import Iterator
from typing import Any

from braceexpand import braceexpand

from benchmarks.data import BATCH, Bench
from benchmarks.ours import alphas, folders
from benchmarks.peers.loading import on_device
from daliload.base.config import CONF, read_yaml

_LOADING = {"num_gpus": 1, "batch_size": BATCH, "epoch_size": 10**9, "n_repeats": 1}
# Its default buffers take minutes to fill, and a warm-up that has filled them runs at the same rate as these.
_BUFFERS = {"shuffle_buffer_load": 50, "shuffle_buffer_repeat": 50}


def _sizes(loader: Any, bench: Bench) -> Iterator[int]:
    for batch in loader:
        on_device(batch, bench)
        yield BATCH


def modality_info(mixture: dict[str, Any]) -> dict[str, Any]:
    from fourm.data.modality_info import MODALITY_INFO

    count, info = len(mixture["alphas_mixture"]["caption"]["input_alphas"]), {}
    for name, entry in mixture["alphas_mixture"].items():
        info[name] = MODALITY_INFO[name] | {
            key: value if isinstance(value, list) else [value] * count for key, value in entry.items()
        }
        info[name]["max_tokens"] = (
            info[name]["max_tokens"] or (info[name]["input_size"] // info[name]["patch_size"]) ** 2
        )
    return info


def pretraining_loader(bench: Bench, name: str, without: tuple[str, ...], workers: int, repeats: int = 1) -> Any:
    import tokenizers
    from fourm import data
    from fourm.data.modality_info import MODALITY_TRANSFORMS

    mixture, total = alphas(name, without), read_yaml(CONF / "recipe" / f"{name}.yaml")["input_tokens"]
    info = modality_info(mixture)
    return data.build_wds_fm_pretraining_dataloader(
        data_path=bench.pattern(name, folders(name, without)),
        all_domains=list(info),
        modality_info=info,
        modality_transforms=MODALITY_TRANSFORMS,
        image_augmenter=data.PreTokenizedImageAugmenter(
            224, main_domain="rgb@224" if "rgb@224" in info else "tok_rgb@224"
        ),
        text_tokenizer=tokenizers.Tokenizer.from_file(bench.tokenizer),
        input_tokens_range=(total, total),
        target_tokens_range=(total, total),
        sampling_weights=mixture["sampling_weights"],
        num_workers=workers,
        **_LOADING | {"n_repeats": repeats},
        **_BUFFERS,
    )


def pretraining(bench: Bench, name: str, without: tuple[str, ...] = (), repeats: int = 1) -> Iterator[int]:
    return _sizes(pretraining_loader(bench, name, without, bench.cores, repeats), bench)


def tokenizer_training(bench: Bench) -> Iterator[int]:
    from fourm import data
    from fourm.data.modality_info import MODALITY_INFO, MODALITY_TRANSFORMS_DIVAE

    augmenter = data.RandomCropImageAugmenter(224, main_domain="rgb")
    given = (bench.pattern("fourm7", ["rgb"]), {"rgb": MODALITY_INFO["rgb"]}, MODALITY_TRANSFORMS_DIVAE, augmenter)
    return _sizes(data.build_wds_divae_dataloader(*given, num_workers=bench.cores, **_LOADING, **_BUFFERS), bench)


def only_reading(bench: Bench, without: tuple[str, ...]) -> Iterator[int]:
    import webdataset

    tars = [
        list(braceexpand(bench.pattern("fourm7", [name]).replace(f"[{name}]", name)))
        for name in folders("fourm7", without)
    ]
    while True:
        yield from (1 for _ in zip(*(webdataset.WebDataset(own, shardshuffle=False) for own in tars), strict=True))
