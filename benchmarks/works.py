"""What is measured, and against whom."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

from benchmarks import cached, drop_in, ours, training
from benchmarks.data import CLIPS, LARGE_BATCH, Bench
from benchmarks.peers import augmenting, dense, fourm, images, processors, text, video
from benchmarks.report import SYNTHETIC
from daliload import Decoder


class Contender(NamedTuple):
    name: str
    start: Callable[[Bench], Iterator[int]]
    imports: tuple[str, ...] = ()  # without these it is listed as not run
    cores: int | None = None
    prepare: Callable[[Bench], None] | None = None  # once, before the rounds

    def is_installed(self) -> bool:
        return all(find_spec(module.partition(".")[0]) for module in self.imports)


class Work(NamedTuple):
    data: str | None  # None if its contenders prepare their own
    contenders: list[Contender]  # daliload comes first
    patience: int = 1  # times the seconds of a measurement, for batches that take long


def _preset(name: str, data: str, **overrides: object) -> Contender:
    return Contender("daliload", partial(ours.preset, name=name, data=data, **overrides))


_VISION, _TOKENS_ONLY = ("torchvision.transforms.v2", "webdataset"), ("rgb@224", "det")
_LOCA = ("tensorflow", "scenic.projects.loca.ops")


def _drop_in(dataset_of: Callable[[Bench], object], **options: bool) -> Work:
    start = partial(drop_in.batches, dataset_of=dataset_of, **options)
    contenders = [
        Contender("daliload.DataLoader", partial(start, ours=True), ("torchvision",), prepare=drop_in.write_folder),
        Contender("torch's DataLoader", partial(start, ours=False), ("torchvision",)),
    ]
    return Work(None, contenders)


def _floor(data: str, cropped: bool = True) -> Contender:
    return Contender("floor: DALI decoding alone", partial(images.bare_decoding, data=data, cropped=cropped))


def _images_alone(data: str) -> list[Contender]:
    """What needs no peer's package, and does less than a 4M recipe."""
    return [
        Contender("torchvision v2, the images alone", partial(images.torchvision, data=data), _VISION),
        _floor(data),
    ]


def _turbo(data: str) -> list[Contender]:
    return [
        Contender(name, partial(images.turbo, data=data, antialias=antialias), ("turboloader",))
        for name, antialias in (("TurboLoader", True), ("TurboLoader, no antialiasing", False))
    ]


def _fourm(name: str, without: tuple[str, ...] = ()) -> list[Contender]:
    original = Contender(
        "apple/ml-4m", partial(fourm.pretraining, name=name, without=without), ("fourm.data.modality_info",)
    )
    return [Contender("daliload", partial(ours.fourm, name=name, without=without)), original]


def _conversations(tiles: bool) -> Work:
    imports = ("transformers.models.auto.processing_auto", "transformers.models.idefics3.processing_idefics3", *_VISION)
    return Work(
        "conversations",
        [
            Contender("daliload", partial(ours.conversations, tiles=tiles), imports),
            Contender("SmolVLM's processor", partial(processors.conversations, tiles=tiles), imports),
        ],
    )


def _videos(data: str) -> Work:
    options = {"batch_size": CLIPS}
    packed = _preset("video_classification", f"packed {data}/all", options=options)
    return Work(
        data,
        [
            _preset("video_classification", data, options=options)._replace(imports=("av",)),
            packed._replace(name="daliload, after pack", imports=("av",)),
            Contender("decord", partial(video.clips, data=data, decode=video.decord), ("decord", *_VISION)),
            Contender(
                "torchcodec",
                partial(video.clips, data=data, decode=video.torchcodec),
                ("torchcodec.decoders", *_VISION),
            ),
        ],
        patience=3,
    )


def _large(name: str, data: str, *peers: Contender, **settings: object) -> Work:
    return Work(data, [_preset(name, data, options={"batch_size": LARGE_BATCH}, **settings), *peers])


def _cached(name: str, data: str, half: bool = False, passes: int = 2, **overrides: object) -> Contender:
    """From the epoch on that follows so many `passes`."""
    settings = {"name": name, "data": data, "half": half, **overrides}
    return Contender(
        "daliload, half cached" if half else "daliload, cached",
        partial(cached.later_epochs, **settings),
        prepare=partial(cached.fill, passes=passes, **settings),
    )


def _uncached(name: str, data: str, **overrides: object) -> Contender:
    return _preset(name, data, **overrides)._replace(name="daliload, uncached")


def _training(model_name: str) -> Work:
    loaders = {
        "daliload": training.ours,
        "DataLoader, torchvision v2": training.dataloader,
        "plain DALI": training.plain_dali,
        SYNTHETIC: training.synthetic,
    }
    contenders = [
        Contender(name, partial(training.train, model_name=model_name, batches_of=batches_of), ("timm", *_VISION))
        for name, batches_of in loaders.items()
    ]
    return Work("labelled", contenders, patience=2)


DEFAULT_WORKS = ["training ResNet-50", "training ViT-S", "classification", "deit", "fourm7"]
WORKS = {
    **{f"training {title}": _training(name) for title, name in training.MODELS.items()},
    "classification": Work(
        "labelled",
        [
            _preset("classification", "labelled"),
            _preset("classification", "labelled", options={"decoder": Decoder(cpu_resize="dali")})._replace(
                name='daliload, cpu_resize="dali"'
            ),
            Contender("webdataset, Pillow", images.pillow, _VISION),
            Contender("webdataset, torchvision v2", images.torchvision, _VISION),
            Contender("plain DALI", images.dali),
            Contender("SPDL", images.spdl, ("spdl.io", "spdl.pipeline", *_VISION)),
            Contender("Megatron-Energon", images.energon, ("megatron.energon", *_VISION)),
            *_turbo("labelled"),
            _floor("labelled"),
        ],
    ),
    "classification, 12 megapixels": Work(
        "large",
        [
            _preset("classification", "large"),
            _preset("classification", "large", options={"decoder": Decoder(cpu_reduce=False)})._replace(
                name="daliload, cpu_reduce=False"
            ),
            *_turbo("large"),
        ],
    ),
    "classification, 12 megapixels with restart markers": Work(
        "camera", [_preset("classification", "camera"), *_turbo("camera")]
    ),
    "image_text": Work(
        "labelled",
        [
            _preset("image_text", "labelled", tokenizer="bert.json"),
            Contender("webdataset, torchvision v2", partial(images.torchvision, captions=True), _VISION),
            _floor("labelled"),
        ],
    ),
    "deit": Work(
        "labelled",
        [
            _preset("deit", "labelled"),
            Contender("timm", augmenting.timm_deit, ("timm.data", *_VISION)),
            Contender("DALI's own RandAugment", augmenting.dali_rand_augment),
        ],
    ),
    "dino": Work(
        "labelled",
        [
            _preset("dino", "labelled"),
            Contender("torchvision v2, on Pillow", partial(augmenting.dino, pillow=True), _VISION),
            Contender("torchvision v2, on tensors", partial(augmenting.dino, pillow=False), _VISION),
        ],
    ),
    "mae": Work("labelled", [_preset("mae", "labelled"), Contender("torchvision v2", augmenting.mae, _VISION)]),
    "simmim": Work("labelled", [_preset("simmim", "labelled")]),
    "ijepa": Work("labelled", [_preset("ijepa", "labelled")]),
    "naflex": Work(
        "labelled",
        [
            _preset("naflex", "labelled", crop="none"),
            Contender(
                "SigLIP 2's processor",
                processors.siglip2,
                ("transformers.models.siglip2.image_processing_siglip2", *_VISION),
            ),
        ],
    ),
    "vlm": _conversations(tiles=True),
    "vlm without tiles": _conversations(tiles=False),
    "video, 340x256": _videos("small videos"),
    "video, 340x256 without B-frames": _videos("small videos without B-frames"),
    "video, 1280x720": _videos("720p videos"),
    **{
        f"diffusion, {size}": _large(
            "diffusion", "labelled", Contender("Pillow, a bucket sampler", partial(dense.buckets, size=size)), size=size
        )
        for size in (512, 1024)
    },
    **{
        name: _large(
            name,
            "annotated",
            Contender(
                "torchvision v2", partial(dense.detection, jitter=name == "vitdet"), ("pycocotools.mask", *_VISION)
            ),
        )
        for name in ("detr", "vitdet")
    },
    "segmentation": _large(
        "segmentation",
        "annotated",
        Contender("torchvision v2", dense.torchvision_segmentation, _VISION),
        Contender("Albumentations", dense.albumentations_segmentation, ("albumentations", *_VISION)),
    ),
    "fourm7": Work(
        "fourm7",
        [
            *_fourm("fourm7"),
            Contender("daliload, skip_unseen_images", partial(ours.fourm, name="fourm7", skip_unseen_images=True)),
            *_images_alone("fourm7"),
        ],
    ),
    "fourm7 without rgb and det, one core": Work(
        "fourm7",
        [
            Contender("daliload", partial(ours.fourm, name="fourm7", without=_TOKENS_ONLY), cores=1),
            _fourm("fourm7", _TOKENS_ONLY)[1]._replace(cores=1),
            Contender(
                "webdataset, only reading", partial(fourm.only_reading, without=_TOKENS_ONLY), ("webdataset",), 1
            ),
        ],
    ),
    "fourm7, planning alone": Work(
        "fourm7",
        [
            Contender("daliload, two cores", partial(ours.planning, workers=2), cores=2),
            Contender("daliload, one core", partial(ours.planning, workers=1), cores=1),
            Contender("daliload, one core, no worker", partial(ours.planning, workers=0), cores=1),
        ],
    ),
    "fourm21 without t5_caption": Work("fourm21", _fourm("fourm21", ("t5_caption",))),
    "fourm21": Work("fourm21", [*_fourm("fourm21"), *_images_alone("fourm21")]),
    "fourm_tokenizer": Work(
        "fourm7",
        [
            _preset("fourm_tokenizer", "fourm7"),
            Contender("apple/ml-4m", fourm.tokenizer_training, ("fourm.data.modality_info",)),
            *_images_alone("fourm7"),
        ],
    ),
    "fourm_transfer": Work("fourm7", [_preset("fourm_transfer", "fourm7"), *_images_alone("fourm7")]),
    "layoutlmv3": Work(
        "pages",
        [
            _preset("layoutlmv3", "pages", tokenizer="roberta.json"),
            Contender(
                "pandas, LayoutLMv3Processor",
                text.layoutlmv3,
                ("pandas", "transformers.models.layoutlmv3.processing_layoutlmv3", *_VISION),
            ),
            _floor("pages", cropped=False),
        ],
    ),
    "bert_pretraining": Work(
        "records",
        [
            _preset("bert_pretraining", "records", tokenizer="bert.json"),
            Contender("NumPy, only masking", text.bert_masking),
        ],
    ),
    "bert_classification": Work(
        "sentences",
        [
            _preset("bert_classification", "sentences", tokenizer="bert.json"),
            Contender(
                "datasets, transformers",
                text.bert_sentences,
                ("datasets", "transformers.models.auto.tokenization_auto"),
            ),
        ],
    ),
    "loca": Work(
        "labelled",
        [
            _preset("loca", "labelled", blur=False)._replace(name="daliload, blur=False"),
            _preset("loca", "labelled"),
            Contender("scenic, tf.data (no blur)", images.loca, _LOCA),
            Contender("torchvision v2 (no blur)", images.multi_crop, _VISION),
            _floor("labelled", cropped=False),
        ],
    ),
    "ImageFolder": _drop_in(drop_in.usual),
    "ImageFolder, short epochs": _drop_in(drop_in.usual, long_epochs=False)._replace(patience=3),
    "ImageFolder, TrivialAugmentWide": _drop_in(drop_in.trivially_augmented),
    "ImageFolder, nothing movable": _drop_in(drop_in.immovable),
    "32-pixel arrays": _drop_in(drop_in.Tiny),
    "tokens": _drop_in(drop_in.Tokens),
    "tokens, no workers": _drop_in(drop_in.Tokens, workers=False),
    "classification, cached": Work(
        "labelled",
        [
            _cached("classification", "labelled"),
            _cached("classification", "labelled", half=True),
            Contender(
                "daliload, filling the cache", partial(cached.first_passes, name="classification", data="labelled")
            ),
            _uncached("classification", "labelled"),
            Contender("TurboLoader, raw file", images.turbo_raw, ("turboloader",), prepare=images.write_turbo_raw),
        ],
    ),
    # A photo is kept at up to three scales, and it takes some passes until its rows have used them all.
    "12 megapixels, cached": Work(
        "large",
        [_cached("classification", "large", passes=12), _uncached("classification", "large"), _turbo("large")[0]],
    ),
    "fourm7 with five repeats, cached": Work(
        "fourm7",
        [
            Contender("daliload, first pass", partial(cached.first_passes, name="fourm7", data="fourm7")),
            Contender("daliload, uncached", partial(ours.fourm, name="fourm7", options={"repeats": cached.REPEATS})),
            _fourm("fourm7")[1]._replace(start=partial(fourm.pretraining, name="fourm7", repeats=cached.REPEATS)),
        ],
    ),
    "layoutlmv3, cached": Work(
        "pages",
        [
            _cached("layoutlmv3", "pages", tokenizer="roberta.json"),
            _uncached("layoutlmv3", "pages", tokenizer="roberta.json"),
        ],
    ),
}
