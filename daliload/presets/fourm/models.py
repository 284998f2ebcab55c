"""An encoder-decoder that learns from 4M's masks, and a tokenizer."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from daliload.presets.fourm import FourM, FourMTokenizer, FourMTransfer
from daliload.recipes.hooks.models import Batch, PatchEncoder, as_float


class _Modality(nn.Module):
    """Embeds one modality's tokens, and, if they are discrete, predicts them."""

    def __init__(self, modality: Any, channels: int | None, text_size: int, width: int) -> None:
        super().__init__()
        self.is_sequence = modality.type in ("seq", "seq_token")
        self.places = nn.Parameter(
            0.2 * torch.randn(2 * modality.max_tokens + 2 if self.is_sequence else modality.max_tokens, width)
        )
        self.kind = nn.Parameter(0.2 * torch.randn(width))
        self.head: nn.Linear | None = None
        self.embed: nn.Module
        if channels:
            self.embed = nn.Conv2d(channels, width, modality.patch_size, modality.patch_size)
        elif modality.type == "seq_emb":
            self.embed = nn.Linear(modality.dim, width)
        else:
            size = max(text_size * self.is_sequence, (modality.vocab_size or 0) + getattr(modality, "vocab_offset", 0))
            if not size:
                raise ValueError(f"The model needs the vocab_size of {modality.name}. Give it in modality_info.")
            self.embed, self.head = nn.Embedding(size, width), nn.Linear(width, size)

    def values(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(self.embed, nn.Conv2d):
            return self.embed(as_float(tensor if tensor.ndim == 4 else tensor[:, None])).flatten(2).transpose(1, 2)
        return self.embed(tensor)


def _first_used(unused: torch.Tensor) -> torch.Tensor:
    """The places of the used tokens, in order, padded with unused ones to the batch's longest row."""
    return unused.byte().argsort(dim=1, stable=True)[:, : max(1, int((~unused).sum(1).max()))]


def _gather(values: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    return values[torch.arange(len(values), device=values.device)[:, None], places]


class EncoderDecoder(nn.Module):
    """Encodes the input tokens of all modalities. Image targets are decoded at once, and sequences left to right."""

    def __init__(self, recipe: FourM | FourMTransfer, width: int = 64, depth: int = 2, heads: int = 4) -> None:
        super().__init__()
        table = {name: modality for name, modality in recipe.modality_table.items() if modality.type}
        channels = {name.partition("/")[0]: view.channel_count for name, view in recipe.views.items()}
        self._names, self._heads = list(table), heads
        self.modalities: Any = nn.ModuleList(
            _Modality(m, channels.get(name), recipe.vocab_size, width) for name, m in table.items()
        )
        layer: dict[str, Any] = {"dim_feedforward": 2 * width, "dropout": 0.0, "batch_first": True, "norm_first": True}
        self.encoder = nn.ModuleList(nn.TransformerEncoderLayer(width, heads, **layer) for _ in range(depth))
        self.decoder = nn.ModuleList(nn.TransformerDecoderLayer(width, heads, **layer) for _ in range(depth))
        self.register = nn.Parameter(torch.zeros(1, 1, width))  # something to attend to when a sample has no input
        self.memory_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, batch: Mapping[str, Any]) -> torch.Tensor:
        inputs, unseen, targets = [], [], []
        for number, (name, module) in enumerate(zip(self._names, self.modalities, strict=True)):
            if name not in batch:  # A validation set may lack some.
                continue
            tensor, input_mask = batch[name]["tensor"], batch[name]["input_mask"]
            places = _first_used(input_mask)
            values = module.values(_gather(tensor, places)) if module.head else _gather(module.values(tensor), places)
            inputs.append(values + module.places[places] + module.kind)
            unseen.append(_gather(input_mask, places))
            if module.head:
                targets.append(self._targets(module, number, batch[name]))
        if not targets:
            raise ValueError("This model predicts tokens, and the batch has none. Add a tokenized or text modality.")
        memory, padding = self._encode(torch.cat(inputs, 1), torch.cat(unseen, 1))
        return self._decode(memory, padding, *(torch.cat(parts, 1) for parts in zip(*targets, strict=True)))

    def _targets(self, module: _Modality, number: int, parts: Mapping[str, torch.Tensor]) -> tuple[torch.Tensor, ...]:
        """The decoder's tokens, their labels (-1 for none), their modality (-1 for padding), and their attention."""
        places = _first_used(parts["target_mask"])
        ids, unused, attention = (
            _gather(parts[key], places) for key in ("tensor", "target_mask", "decoder_attention_mask")
        )
        tokens, labels = module.kind + module.places[places], ids.long().masked_fill(unused, -1)
        if module.is_sequence:
            tokens = module.kind + module.places[: ids.shape[1]] + module.embed(ids)
            labels = functional.pad(labels[:, 1:], (0, 1), value=-1)
        return tokens, labels, torch.where(unused, -1, number), attention

    def _encode(self, tokens: torch.Tensor, unseen: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        places = _first_used(unseen)
        tokens = torch.cat([self.register.expand(len(tokens), -1, -1), _gather(tokens, places)], 1)
        padding = functional.pad(_gather(unseen, places), (1, 0))
        for layer in self.encoder:
            tokens = layer(tokens, src_key_padding_mask=padding)
        return self.memory_norm(tokens), padding

    def _decode(self, memory: torch.Tensor, padding: torch.Tensor, *targets: torch.Tensor) -> torch.Tensor:
        places = _first_used(targets[2] < 0)
        tokens, labels, owners, attention = (_gather(part, places) for part in targets)
        # A token sees those of its modality that stand before the running sum of the attention mask, and itself.
        steps = torch.arange(places.shape[1], device=places.device)
        sees = (steps < attention.cumsum(1)[..., None]) & (owners[..., None] == owners[:, None]) | (
            steps == steps[:, None]
        )
        for layer in self.decoder:
            tokens = layer(tokens, memory, ~sees.repeat_interleave(self._heads, 0), memory_key_padding_mask=padding)
        tokens = self.output_norm(tokens)
        total = tokens.new_zeros((), dtype=torch.float32)
        for number, module in enumerate(self.modalities):
            if module.head:
                chosen = (owners == number) & (labels >= 0)
                total = total + functional.cross_entropy(module.head(tokens[chosen]), labels[chosen], reduction="sum")
        return total / (labels >= 0).sum().clamp(min=1)


class Autoencoder(nn.Module):
    """Squeezes each float modality through a few rounded channels a patch, or a few numbers if it is no image."""

    def __init__(self, recipe: FourMTokenizer, width: int = 32, code: int = 8) -> None:
        super().__init__()
        self.coders = nn.ModuleDict()
        for name, modality in recipe.modality_table.items():
            if (view := recipe.views.get(name)) and view.channels != "gray":
                decoder = (
                    nn.Conv2d(code, width, 3, 1, 1),
                    nn.GELU(),
                    nn.ConvTranspose2d(width, view.channel_count, 16, 16),
                )
                self.coders[name] = nn.Sequential(
                    PatchEncoder(width, view.channel_count), nn.Conv2d(width, code, 1), _Rounded(), *decoder
                )
            elif size := modality.vector_size:
                self.coders[name] = nn.Sequential(
                    nn.Linear(size, width), nn.GELU(), nn.Linear(width, code), _Rounded(), nn.Linear(code, size)
                )

    def forward(self, batch: Batch) -> torch.Tensor:
        losses = []
        for name, coder in self.coders.items():
            value = batch[name]["instance"].flatten(2) if isinstance(batch[name], dict) else batch[name]
            value = value[:, None] / 128 if value.dtype == torch.int64 else as_float(value)
            rebuilt = coder(value)
            errors = ((functional.interpolate(rebuilt, value.shape[2:]) if value.ndim == 4 else rebuilt) - value) ** 2
            losses.append(
                (errors * batch["mask_valid"] if value.ndim == 4 and "mask_valid" in batch else errors).mean()
            )
        return torch.stack(losses).mean()


class _Rounded(nn.Module):
    """Finite scalar quantisation to seven levels; the gradient passes straight through."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        bounded = 3 * values.tanh()
        return (bounded + (bounded.round() - bounded).detach()) / 3
