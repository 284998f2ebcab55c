"""Small drawn data sets, whose modalities really describe one another. Nothing is downloaded."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from daliload.base.files import atomic
from daliload.recipes.hooks.scenes import SHAPES, Scene

_KEYWORDS = "human pose global camera shape none point polygon the picture shows it has no there is first then"


def labelled_scene(number: int) -> dict[str, Any]:
    scene = Scene(number, most=1)
    return {"jpg": scene.rgb, "cls": list(SHAPES).index(scene.things[0].shape), "txt": scene.caption}


class Demo(NamedTuple):
    """A recipe's demo data.

    Args:
        members: From a sample's number to its members, as `pack` takes them. None: a shape, its class and a caption.
        settings: Those of the recipe that suit this data.
        per_modality: Give each member a folder of tars of its own.
        pickled: Whether any member is a pickle.
    """

    members: Callable[[int], Mapping[str, Any]] | None = None
    settings: Mapping[str, Any] = {}
    per_modality: bool = False
    pickled: bool = False


def demo_tokenizer(folder: Path) -> str:
    """The path of one in this folder that knows the scenes' words."""
    if not (path := folder / "tokenizer.json").exists():
        train_tokenizer(path)
    return str(path)


def train_tokenizer(path: Path) -> None:
    """WordPiece with 4M's special tokens, and with BERT's, so that one file serves every preset."""
    trained = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    trained.pre_tokenizer = pre_tokenizers.Whitespace()
    texts = [_KEYWORDS, *(Scene(number).caption for number in range(200))]
    trained.train_from_iterator(texts, trainers.WordPieceTrainer(vocab_size=400, show_progress=False))
    sentinels = [f"[S_{number}]" for number in range(200)]
    specials = ["[PAD]", "[UNK]", "[SOS]", "[EOS]", *sentinels, "[CLS]", "[SEP]", "[MASK]"]
    values = [f"v{kind}={number}" for kind in range(4) for number in range(1000)]
    # The trainer's order, and the parts of words that it passes through, differ in every run.
    words = set(" ".join(texts).split())
    pieces = sorted(piece for piece in trained.get_vocab() if piece in words or len(piece.removeprefix("##")) == 1)
    vocabulary = {token: number for number, token in enumerate([*specials, *values, *pieces])}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), trained.pre_tokenizer
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(specials)
    ends = [(token, vocabulary[token]) for token in ("[CLS]", "[SEP]")]
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", ends)
    with atomic(path) as file:
        file.write(tokenizer.to_str().encode())
