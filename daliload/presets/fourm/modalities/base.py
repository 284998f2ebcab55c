"""What every kind of modality has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from daliload.base.arrays import Array, Ragged
from daliload.base.draws import Random
from daliload.base.errors import check_count
from daliload.pixels.views import View
from daliload.presets.fourm.geometry import Geometry
from daliload.presets.fourm.vocabulary import Vocabulary
from daliload.recipes.fields import Field
from daliload.recipes.samples import Samples


class Batch(NamedTuple):
    """What a modality reads its value from."""

    samples: Samples
    random: Random
    geometry: Geometry
    vocabulary: Vocabulary
    aligned_captions: bool


class Tokens(NamedTuple):
    """The value of a sequence, without its [EOS]."""

    ids: Ragged
    chunk_starts: Array | None = None  # a flag for each id; None: each is a chunk of its own

    @classmethod
    def of(cls, rows: Sequence[Any]) -> "Tokens":
        """From each sample's ids."""
        return cls(Ragged.of(rows))


@dataclass(kw_only=True)
class Modality(ABC):
    """An entry of conf/modalities/. Its `kind` names the class, and its other keys are the fields.

    Subclass it for a kind of your own: set `type`, and write `read`.
    """

    type: ClassVar[str | None] = None  # how it is masked: "img", "seq", "seq_token", "seq_emb", or not at all
    pretokenized: ClassVar[bool] = False  # whether it stores a value for each row of `crop_settings`
    needs_crop: ClassVar[bool] = False
    needs_image_size: ClassVar[bool] = False
    needs_values: ClassVar[bool] = False  # whether it is spelt in `vK=N` tokens
    extensions: ClassVar[tuple[str, ...]] = ()

    name: str
    path: str | None = None  # the stored field, if that is not its name
    max_tokens: int = 0
    min_tokens: int = 0
    vocab_size: int | None = None

    def __post_init__(self) -> None:
        check_count(f"max_tokens of {self.name}", self.max_tokens, 1 if self.type else 0)
        check_count(f"min_tokens of {self.name}", self.min_tokens, 0)
        if self.vocab_size is not None:
            check_count(f"vocab_size of {self.name}", self.vocab_size)

    @property
    def field(self) -> str:
        return self.path or self.name

    @property
    def vector_size(self) -> int:
        """The numbers of a value that is neither pixels nor tokens; else 0."""
        return 0

    def stored_as(self) -> Field:
        return Field(self.field, extensions=self.extensions)

    def view(self, shared: Mapping[str, Any]) -> View | None:
        """For a modality of pixels. `shared` are the recipe's settings for all its views."""
        return None

    @abstractmethod
    def read(self, batch: Batch) -> Any:
        """An array or `Crops` for "img", `Tokens` for "seq" and "seq_token", a list of [rows, D] for "seq_emb"."""
