"""Another value for each setting of the presets, with what it needs in order to act."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torchvision.transforms import v2

import daliload
from daliload.presets.vlm.demo import write_processor
from daliload.recipes.hooks.demo import train_tokenizer
from tests.builders import photo, put, write_samples
from tests.presets.dense_builders import instances, painted
from tests.presets.test_vlm_video import CLIP, MESSAGES, processor


@dataclasses.dataclass
class Other:
    value: Any
    beside: dict = dataclasses.field(default_factory=dict)  # settings of both batches
    evaluation: bool = False
    data: Callable | None = None  # from a folder to a source, in place of the demo set
    is_made: bool = False  # whether `value` is a function of a folder
    is_refused: bool = False
    ends_a_refusal: bool = False


def other_for(name, setting, recipe):
    for presets, others in OF_SOME.items():
        if name in presets.split() and setting in others:
            return as_other(others[setting])
    if setting in OF_ALL:
        return as_other(OF_ALL[setting])
    assert isinstance(getattr(recipe, setting), bool), f"{name} needs another value for {setting}"
    return Other(not getattr(recipe, setting))


def as_other(value):
    return value if isinstance(value, Other) else Other(value)


def other_tokenizer(folder):
    """The demo's, with two words and two special tokens exchanged."""
    folder.mkdir()
    train_tokenizer(path := folder / "tokenizer.json")
    text = path.read_text()
    for one, other in (('"a"', '"red"'), ('"[MASK]"', '"[S_199]"')):
        text = other.join(piece.replace(other, one) for piece in text.split(one))
    path.write_text(text)
    return str(path)


def other_processor(folder):
    write_processor(other_tokenizer(folder), folder / "processor")
    return str(folder / "processor")


def checkpoint(folder):
    transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32, image_mean=[0] * 3).save_pretrained(
        folder
    )
    return folder


def photos(caption="a, red, circle, left", **columns):
    sizes = [(70, 50), (31, 90), (64, 64), (200, 60), (48, 64), (90, 60), (66, 64), (60, 41)] * 2
    return lambda _: [{"image": photo(n, *size), "caption": caption, **columns} for n, size in enumerate(sizes)]


def rows(**columns):
    return lambda _: [{name: values[n % len(values)] for name, values in columns.items()} for n in range(8)]


def latents(*names):
    def data(folder):
        options = {"recipe": daliload.preset("diffusion", size=32, step=8), "device": "cpu"}
        return [daliload.precompute(photos()(folder), Vae(name), name, out=folder, **options) for name in names]

    return data


class Vae:
    def __init__(self, name):
        self.config = {"_name_or_path": name}

    def __call__(self, images):
        means = torch.nn.functional.avg_pool2d(images, 8)
        return means, means * 0


def numbered_folder(folder):
    return put(
        folder, {f"10_dog/{n}.{ending}": value for n in range(8) for ending, value in (("jpg", None), ("txt", "a"))}
    )


def chats(_):
    """Each has an image. The first is long, and the second has two."""
    exchange = [{"role": "user", "content": "what"}, {"role": "assistant", "content": "a"}]
    records = [{"messages": exchange, "images": [photo(n, 16, 16)], "rejected_response": "no"} for n in range(64)]
    records[0]["messages"] = exchange * 15
    records[1]["images"] *= 2
    return records


def fourm_samples(folder):
    """With several captions, and with depth at half the size."""
    crops = np.array([[0, 0, 20, 20, 0], [4, 4, 20, 20, 0]])
    captions = [f"a {'red ' * n}circle" for n in range(2)]
    sample = {
        "rgb.png": photo(0),
        "depth.png": Image.fromarray(np.uint16(60000 * np.eye(20, 24))),
        "caption.json": captions,
    }
    sample |= {"crop_settings.npy": crops, "mask_valid.png": Image.new("L", (48, 40), 255)}
    return write_samples(folder / "0.tar", [sample] * 8)


FILMS = rows(video=[CLIP], messages=[MESSAGES], rejected_response=["no"])
QWEN = {"processor": processor("qwen2.5"), "max_length": 400}
REFUSED = {"is_refused": True}
LATENTS = {"size": 32, "step": 8, "latents": True}
BOXES = rows(image=[photo(0)], objects=[{"bbox": [[10, 10, 20, 20]], "category": [1]}])
MIXING = {"num_classes": 9, "mixup": 0.8, "cutmix": 1.0}
CLASSIFYING = "classification deit deit3 video_classification videomae_finetune"
FOURM = "fourm7 fourm21 fourm_tokenizer fourm_transfer"
VLMS = "vlm vlm_preference vlm_prompts"
DRAWN = {"augmenter": "random"}
OF_PIXELS = {"alphas": {name: {"input_alphas": 1, "target_alphas": 1} for name in ("rgb@224", "caption")}} | DRAWN
TWO_MIXTURES = {
    "rgb@224": {"input_alphas": [100, 0.01], "target_alphas": [1, 1]},
    "caption": {"input_alphas": [0.01, 100], "target_alphas": [1, 1]},
}

SMALL = {
    name: {"size": 32} for name in ["classification", "deit", "deit3", "image_text", "images", "clip", "siglip", "mae"]
} | {
    "dino": {"global_size": 64, "local_size": 32, "local_crops": 2},
    "loca": {"focal_queries": 2},
}

# Settings that cannot change a batch, each with its reason
IDLE = {
    ("fourm_tokenizer", "tokenizer"): "it only spells the text of a preview",
    ("vlm_preference", "tokens_per_second"): "the model finds the positions, and this only says that it wants times",
    ("vlm_prompts", "tokens_per_second"): "the model finds the positions, and this only says that it wants times",
}

OF_ALL = {
    "size": 96,
    "crop": "none",
    "scale": [0.5, 0.6],
    "ratio": [0.5, 0.6],
    "flip": 1.0,
    "center_fraction": Other(0.5, {"crop": "center"}),
    "interpolation": "nearest",
    "vertical_flip": 1.0,
    "auto_augment": Other("rand-m3", {"color_jitter": None}),
    "color_jitter": Other(0.9, {"auto_augment": None}),
    "random_erase": 1.0,
    "erase_mode": Other("const", {"random_erase": 1.0}),
    "mean": 0.1,
    "std": 0.1,
    "dtype": "float16",
    "transform": v2.Compose([v2.Resize((24, 24)), v2.PILToTensor()]),
    "tokenizer": Other(other_tokenizer, is_made=True),
    "max_length": 40,
    "pad_token": "[MASK]",
    "patch_size": 8,
    "mask_ratio": 0.5,
    "group_size": 4,
    "frames": 2,
    "stride": 1,
    "tubelet_size": 1,
    "grayscale": 1.0,
    "jitter_strength": [0.1] * 4,
    "blur_sigma": [3.0, 4.0],
}

OF_SOME = {
    CLASSIFYING: {
        "mixup": Other(2.0, MIXING | {"cutmix": 0.0}),
        "cutmix": Other(2.0, MIXING | {"mixup": 0.0}),
        "mix_probability": Other(0.1, MIXING),
        "mix_switch": Other(1.0, MIXING),
        "label_smoothing": Other(0.3, MIXING),
        "num_classes": Other(12, MIXING),
        "multi_label": Other(True, {"num_classes": 9}),
    },
    "video_text": {"sampling": "start"},
    "vjepa2 ": {"antialias": Other(False, {"antialias": True, "size": 64})},
    "video_classification videomae_finetune": {
        "sampling": Other("stretched", {"sampling": "strided"}),
        "crop": Other("none", {"clips": 1, "crops": 1}),
        "clips": Other(2, evaluation=True),
        "crops": Other(1, {"crops": 3}, evaluation=True),
    },
    "video_classification videomae_finetune video_text videomae vjepa2": {
        "exif_transpose": Other(False, **REFUSED),
        "transform": Other(OF_ALL["transform"], **REFUSED),
        "antialias": Other(False, {"antialias": True, "size": 16}),
    },
    "images": {name: Other(OF_ALL[name], {"crop": "random"}) for name in ("scale", "ratio", "flip")},
    "clip siglip": {
        "checkpoint": Other(checkpoint, is_made=True),
        "evaluation_crop": Other("none", {"evaluation_crop": "center"}, evaluation=True, data=photos()),
        "clean": Other("canonicalize", data=photos()),
        "strip_sep_token": True,
        "usual": {"mean": 0, "std": 1, "evaluation_crop": "none", "center_fraction": 1, "interpolation": "bilinear"},
    },
    "naflex": {
        "max_patches": 64,
        "max_length": Other(40, {"tokenizer": "google-bert/bert-base-uncased"}),
        "pad_token": Other("[MASK]", {"tokenizer": "google-bert/bert-base-uncased"}),
    },
    "simmim": {"mask_patch_size": 16},
    "dino": {
        "global_size": 96,
        "local_size": 48,
        "local_crops": 3,
        "global_scale": [0.9, 1.0],
        "local_scale": [0.5, 0.6],
        "color_jitter": 0.1,
        "blur": [1.0, 0.0, 0.0],
        "solarize": 1.0,
        "mask_probability": 1.0,
        "mask_ratio": [0.6, 0.7],
        "top_up_masks": Other(True, {"global_size": 224, "mask_ratio": [0.9, 0.95]}),
    },
    "ijepa": {
        "size": 112,
        "targets": 2,
        "target_scale": [0.05, 0.1],
        "target_ratio": [2.0, 3.0],
        "context_scale": [0.6, 0.7],
        "min_keep": 90,
    },
    "loca": {
        "reference": {"size": 224, "grid": 14, "area": [0.9, 1.0], "flip": 0.0, "blur": 1.0, "solarize": 0.0},
        "query0": {"size": 224, "grid": 14, "area": [0.9, 1.0], "flip": 0.5, "blur": 0.1, "solarize": 0.2},
        "focal": {"size": 96, "grid": 6, "area": [0.9, 1.0], "flip": 0.5, "blur": 0.5, "solarize": 0.0},
        "focal_queries": 3,
        "color_jitter": 0.1,
        "layout": "HWC",
        "devices": 2,
    },
    "videomae": {"sides": [0.5], **{name: Other(OF_ALL[name], {"sides": None}) for name in ("scale", "ratio")}},
    "vjepa2": {"fps": 30, "masks": [[1, 0.3]], "block_ratio": [3.0, 4.0]},
    "detr vitdet": {
        "size": Other(64, evaluation=True),
        "sizes": [48],
        "max_size": 64,
        "crop_probability": 1.0,
        "pad_to": 192,
        "masks": Other(False, {"masks": True}),
        "class_ids": Other("from_1", {"class_ids": "from_0"}, data=lambda folder: put(folder, instances(8))),
        "num_classes": 1,
        "box_format": Other("xyxy", {"box_format": "xywh"}, data=BOXES),
    },
    "segmentation": {
        "base_size": [32, 48],
        "max_class_share": 1.0,
        "num_classes": Other(1, **REFUSED),
        "colors": Other(
            [[2] * 3, [1] * 3, [0] * 3],
            data=rows(image=[painted(0)[0]], annotation=[np.uint8(np.eye(90, 120))]),
        ),
        "ignore_255": Other(
            True,
            {"num_classes": 2},
            data=rows(image=[painted(0)[0]], annotation=[255 * np.uint8(np.eye(90, 120))]),
            ends_a_refusal=True,
        ),
    },
    "diffusion": {
        "step": Other(64, data=photos()),
        "min_side": Other(128, data=photos()),
        "max_side": Other(128, data=photos()),
        "buckets": [[64, 32]],
        "group_size": Other(16, data=photos()),
        "distance": Other(
            "log", {"buckets": [[64, 64], [128, 64]]}, data=rows(image=[photo(0, 145, 100)], caption=["a"])
        ),
        "max_aspect_error": Other(0.2, {"buckets": [[64, 64], [96, 64]]}, data=photos()),
        "min_size": Other(45, data=photos()),
        "stated_sizes": Other(True, data=rows(image=[photo(0, 40, 80)], caption=["a"], width=[80], height=[40])),
        "numbered_folders": Other(True, data=numbered_folder, ends_a_refusal=True),
        "crop": Other("random", data=photos()),
        "prompt": "a dog",
        "caption_dropout": 0.5,
        "shuffle_tags": Other(True, data=photos()),
        "keep_tags": Other(2, {"shuffle_tags": True}, data=photos()),
        "tag_dropout": Other(0.5, data=photos()),
        "tokenizers": Other(other_tokenizer, is_made=True),
        "max_length": Other(40, {"tokenizers": ["google-bert/bert-base-uncased"]}),
        "latents": Other(True, {"size": 32, "step": 8}, data=latents("a"), ends_a_refusal=True),
        "latent_scale": Other(2.0, LATENTS, data=latents("a")),
        "latent_shift": Other(2.0, LATENTS, data=latents("a")),
        "same_vae": Other(True, LATENTS, data=latents("a", "b"), ends_a_refusal=True),
    },
    "episodes": {
        "features": ["action"],
        "window": {"action": [0, 2]},
        "drop_last_steps": 2,
        "crop_fraction": 0.5,
        "color_jitter": 0.5,
        "augment": Other(False, {"flip": 1.0}),
        "interpolation": Other("nearest", {"size": 20}),
    },
    "bert_pretraining": {"max_predictions": 3, "mask_rate": 0.5},
    "bert_classification": {
        "text_fields": ["sentence2"],
        "label_field": Other("other", data=rows(text=["a"], label=[0, 1], other=[1, 1, 0])),
        "label_names": Other(["yes", "no"], data=rows(text=["a"], label=["no", "yes"])),
        "regression": Other(True, data=rows(text=["a"], label=[0, 1])),
    },
    "layoutlmv3": {
        "grid": Other(14, **REFUSED),  # The demo has 256 tokens for each page.
        "image_vocab_size": Other(4, **REFUSED),
        "span_probability": 0.5,
        "span_length": 9.0,
        "image_mask_rate": 0.1,
        "min_block": 30,
        "min_aspect": 0.9,
        "wpa_threshold": 0.1,
    },
    "fourm7 fourm21": {
        "alphas": OF_PIXELS["alphas"],
        "sampling_weights": Other([1, 0], {"alphas": TWO_MIXTURES, "input_tokens": 8}),
        "input_tokens": 20,
        "target_tokens": 20,
        "skip_unseen_images": Other(True, {"input_tokens": 1, "target_tokens": 1}),
        **{name: Other(OF_ALL[name], OF_PIXELS) for name in ("scale", "ratio", "flip")},
        "augmenter": Other("center", OF_PIXELS),
        "modality_info": Other({"caption": {"max_tokens": 4}}, OF_PIXELS),
        "main_modality": Other("depth", OF_PIXELS, data=fourm_samples),
        "aligned_captions": Other(False, OF_PIXELS | {"augmenter": "pretokenized"}, data=fourm_samples),
        "jitter_scale": Other([0.5, 0.6], OF_PIXELS | {"augmenter": "scale_jitter"}),
    },
    "fourm_tokenizer": {
        "modalities": ["rgb"],
        "color_jitter": False,
        "modality_info": {"rgb": {"mean": 0}},
        "main_modality": Other("depth", {"modalities": ["rgb"]}, data=fourm_samples),
        "aligned_captions": Other(False, {"modalities": ["caption"], "augmenter": "pretokenized"}, data=fourm_samples),
    },
    "fourm_transfer": {
        "inputs": ["det"],
        "targets": ["det"],
        "size": Other(96, {"mask_valid": True}, data=fourm_samples),
        "mask_valid": Other(True, data=fourm_samples),
        "main_modality": Other("depth", data=fourm_samples),
        "aligned_captions": Other(False, {"augmenter": "pretokenized"}, data=fourm_samples),
    },
    FOURM: {
        "modality_info": {"caption": {"max_tokens": 4}},
        "augmenter": "center",
        "jitter_scale": Other([0.5, 0.6], {"augmenter": "scale_jitter"}),
    },
    "vlm": {
        "too_long": Other("leave_out", data=chats),
    },
    "vlm_preference vlm_prompts": {
        "packing": Other(True, **REFUSED),
        "flatten": Other(True, **REFUSED),
        "too_long": Other("drop_turns", **REFUSED),
    },
    "vlm_preference": {"prompt": Other("what", **REFUSED)},
    VLMS: {
        "processor": Other(other_processor, is_made=True),
        "max_length": Other(60, {"max_length": 400}, evaluation=True, data=chats),
        "max_images": Other(1, evaluation=True, data=chats),
        "prompt": Other("what", evaluation=True, data=photos(), ends_a_refusal=True),
        "video_fps": Other(1, QWEN, evaluation=True, data=FILMS),
        "tokens_per_second": Other(25, QWEN, evaluation=True, data=FILMS),
    },
}
