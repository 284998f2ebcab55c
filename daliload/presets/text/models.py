"""transformers' own BERT and LayoutLMv3, at tiny sizes."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from daliload.base.errors import require
from daliload.presets.text.bert import IGNORED, BertClassification, BertPretraining
from daliload.presets.text.layoutlmv3 import LayoutLMv3
from daliload.recipes.hooks.models import Batch, as_float


def _transformers() -> Any:
    return require("transformers", "hf", "This model")


def _sizes(recipe: Any, width: int, depth: int, heads: int) -> dict[str, int]:
    return {
        "vocab_size": recipe.vocab_size,
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": depth,
        "num_attention_heads": heads,
        "max_position_embeddings": getattr(recipe, "length", recipe.max_length) + 2,
    }


class Bert(nn.Module):
    def __init__(self, recipe: BertPretraining, width: int = 64, depth: int = 2, heads: int = 4) -> None:
        super().__init__()
        library, self._pad = _transformers(), recipe.pad_id
        self.model = library.BertForPreTraining(
            library.BertConfig(**_sizes(recipe, width, depth, heads), pad_token_id=self._pad)
        )

    def forward(self, batch: Batch) -> torch.Tensor:
        given = {key: batch[key] for key in ("input_ids", "token_type_ids", "next_sentence_label")}
        if "labels" in batch:
            return self.model(**given, labels=batch["labels"], attention_mask=batch["attention_mask"]).loss
        ids = batch["masked_lm_ids"].masked_fill(batch["masked_lm_weights"] == 0, IGNORED)
        labels = torch.full_like(batch["input_ids"], IGNORED).scatter(1, batch["masked_lm_positions"], ids)
        return self.model(**given, labels=labels, attention_mask=batch["input_ids"] != self._pad).loss


class BertClassifier(nn.Module):
    def __init__(
        self, recipe: BertClassification, width: int = 64, depth: int = 2, heads: int = 4, classes: int = 3
    ) -> None:
        super().__init__()
        library, count = _transformers(), 1 if recipe.regression else len(recipe.label_names or ()) or classes
        config = library.BertConfig(**_sizes(recipe, width, depth, heads), num_labels=count)
        self.model = library.BertForSequenceClassification(config)

    def forward(self, batch: Batch) -> dict[str, torch.Tensor]:
        labels = batch["labels"] if "labels" in batch else batch["label"]
        given = {key: batch[key] for key in ("input_ids", "token_type_ids", "attention_mask")}
        if not labels.is_floating_point() and not 0 <= labels.min() <= labels.max() < self.model.num_labels:
            raise ValueError(
                f"The labels reach from {labels.min()} to {labels.max()}. "
                "Train on a labelled split, with model.classes above them all."
            )
        output = self.model(**given, labels=labels)
        if labels.is_floating_point():
            return {"loss": output.loss}
        return {"loss": output.loss, "accuracy": (output.logits.argmax(1) == labels).float().mean()}


class Layout(nn.Module):
    """With a head for each of the three objectives."""

    def __init__(self, recipe: LayoutLMv3, width: int = 48, depth: int = 2, heads: int = 2) -> None:
        super().__init__()
        if width % 6:
            raise ValueError(f"model.width={width} must be a multiple of 6: a box's embedding has six equal parts.")
        library = _transformers()
        spatial = {"coordinate_size": width // 6, "shape_size": width // 6, "pad_token_id": recipe.pad_id}
        patches = {"input_size": recipe.size, "patch_size": recipe.size // recipe.grid}
        # The relative position biases take most of a tiny model's time.
        plain = {"has_relative_attention_bias": False, "has_spatial_attention_bias": False}
        sizes = _sizes(recipe, width, depth, heads) | {"max_position_embeddings": recipe.max_length + recipe.pad_id + 1}
        self.model = library.LayoutLMv3Model(library.LayoutLMv3Config(**sizes, **spatial, **patches, **plain))
        counts = {"text_labels": recipe.vocab_size, "image_labels": recipe.image_vocab_size, "wpa_labels": 2}
        self.heads = nn.ModuleDict({name: nn.Linear(width, count) for name, count in counts.items()})

    def forward(self, batch: Batch) -> torch.Tensor:
        given = {key: batch[key] for key in ("input_ids", "attention_mask", "bbox")}
        hidden = self.model(**given, pixel_values=as_float(batch["pixel_values"])).last_hidden_state
        words, patches = hidden.tensor_split([batch["input_ids"].shape[1]], dim=1)
        losses = []
        for name, head in self.heads.items():
            chosen = batch[name] != IGNORED
            logits = head((patches if name == "image_labels" else words)[chosen])
            losses.append(
                functional.cross_entropy(logits, batch[name][chosen], reduction="sum") / chosen.sum().clamp(min=1)
            )
        return torch.stack(losses).sum()
