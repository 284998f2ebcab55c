"""An exact, fast data loader for masked and multimodal pre-training, on NVIDIA DALI."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from daliload.base.draws import Random
    from daliload.base.errors import DataError
    from daliload.building import pack
    from daliload.drop_in.graph import Graph
    from daliload.drop_in.iterators import DALIClassificationIterator, DALIGenericIterator
    from daliload.drop_in.torch_loader.loader import DataLoader
    from daliload.loader import Loader
    from daliload.pipeline.decoder import Decoder
    from daliload.pixels.step import PixelStep
    from daliload.pixels.views import Crops, Pieces, View
    from daliload.planning.mixture import Mixture, Part
    from daliload.presets.fourm.loaders import fourm_loaders
    from daliload.recipes.annotations.label_maps import read_label_maps
    from daliload.recipes.annotations.objects import read_objects
    from daliload.recipes.annotations.transform import Transform
    from daliload.recipes.attention import attention_keys
    from daliload.recipes.base import Recipe
    from daliload.recipes.crops import center_crop, random_resized_crop
    from daliload.recipes.fields import Field
    from daliload.recipes.hooks.demo import Demo
    from daliload.recipes.preset import preset
    from daliload.recipes.samples import Samples
    from daliload.sources.formats.own import Format
    from daliload.sources.kinds import Kind
    from daliload.sources.source import Source
    from daliload.tools.precomputing import precompute

__version__ = "0.4.0"
__all__ = [
    "Crops",
    "DALIClassificationIterator",
    "DALIGenericIterator",
    "DataError",
    "DataLoader",
    "Decoder",
    "Demo",
    "Field",
    "Format",
    "Graph",
    "Kind",
    "Loader",
    "Mixture",
    "Part",
    "Pieces",
    "PixelStep",
    "Random",
    "Recipe",
    "Samples",
    "Source",
    "Transform",
    "View",
    "attention_keys",
    "center_crop",
    "fourm_loaders",
    "pack",
    "precompute",
    "preset",
    "random_resized_crop",
    "read_label_maps",
    "read_objects",
]

# Names load on first use, so that `daliload --help` does not wait for torch and DALI.
_HOMES = {
    "base.draws": ("Random",),
    "base.errors": ("DataError",),
    "presets.fourm.loaders": ("fourm_loaders",),
    "loader": ("Loader",),
    "drop_in.graph": ("Graph",),
    "drop_in.iterators": ("DALIClassificationIterator", "DALIGenericIterator"),
    "drop_in.torch_loader.loader": ("DataLoader",),
    "building": ("pack",),
    "pipeline.decoder": ("Decoder",),
    "planning.mixture": ("Mixture", "Part"),
    "recipes.annotations.label_maps": ("read_label_maps",),
    "recipes.annotations.objects": ("read_objects",),
    "recipes.annotations.transform": ("Transform",),
    "recipes.attention": ("attention_keys",),
    "recipes.base": ("Recipe",),
    "recipes.crops": ("center_crop", "random_resized_crop"),
    "recipes.preset": ("preset",),
    "recipes.samples": ("Samples",),
    "recipes.fields": ("Field",),
    "sources.formats.own": ("Format",),
    "sources.kinds": ("Kind",),
    "sources.source": ("Source",),
    "tools.precomputing": ("precompute",),
    "recipes.hooks.demo": ("Demo",),
    "pixels.step": ("PixelStep",),
    "pixels.views": ("Crops", "Pieces", "View"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"daliload.{module}"), name)
                return globals()[name]
        if name in ("jax", "steps", "timm", "transformers"):
            return importlib.import_module(f"daliload.{name}")
        raise AttributeError(f"module 'daliload' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
