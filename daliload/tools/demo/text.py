"""A tokenizer, sentences and document pages about the scenes."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from daliload.base.files import atomic
from daliload.tools.demo.fourm import patch_codes
from daliload.tools.demo.scenes import Scene

_PAGE = (480, 640)
_KEYWORDS = "human pose global camera shape none point polygon the picture shows it has no there is first then"


def train_tokenizer(path: Path) -> None:
    """WordPiece with 4M's special tokens, and with BERT's, so that one file serves every preset."""
    trained = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    trained.pre_tokenizer = pre_tokenizers.Whitespace()
    texts = [_KEYWORDS, *(Scene(number).caption for number in range(200))]
    trained.train_from_iterator(texts, trainers.WordPieceTrainer(vocab_size=400, show_progress=False))
    specials = [
        "[PAD]",
        "[UNK]",
        "[SOS]",
        "[EOS]",
        *(f"[S_{number}]" for number in range(200)),
        "[CLS]",
        "[SEP]",
        "[MASK]",
    ]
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


def sentence_pair(scene: Scene, tokenizer: Tokenizer) -> dict[str, Any]:
    second = "then there is " + " then ".join(f"the {thing.color} {thing.shape}" for thing in scene.things)
    return {
        "input_ids.npy": np.array(tokenizer.encode(f"first the picture shows {scene.caption}", second).ids, np.int32)
    }


def labelled_pair(scene: Scene) -> dict[str, Any]:
    """The label says whether the second sentence agrees with the first."""
    agrees, thing = bool(scene.rng.integers(2)), scene.things[0]
    claim = f"it has {'a' if agrees else 'no'} {thing.color} {thing.shape}"
    return {"sentence1.txt": scene.caption, "sentence2.txt": claim, "label.txt": "agrees" if agrees else "contradicts"}


def document(number: int) -> dict[str, Any]:
    pages = list(range(1 + number % 2))
    members: dict[str, Any] = {"page_ids": pages}
    for page in pages:
        image, words = _page(1000 * number + 100 * page)
        codes = patch_codes(image, np.array([[0, 0, _PAGE[1], _PAGE[0], 0]]), 16)[0]
        members |= {f"{page}.png": image, f"{page}.word": words, f"{page}.image_tokens": codes.tolist()}
    return members


def _page(first: int) -> tuple[Image.Image, dict[str, dict[str, Any]]]:
    """Pictures of scenes, each beside its caption; and the words' table as pandas writes it."""
    image, font = Image.new("RGB", _PAGE, "white"), ImageFont.load_default(22)
    draw, rows = ImageDraw.Draw(image), []
    for slot in range(4):
        scene, x, y = Scene(first + slot), 160.0, 30 + 150 * slot
        image.paste(scene.rgb.resize((120, 120)), (24, y))
        for word in scene.caption.split():
            if x + font.getlength(word) > _PAGE[0] - 20:
                x, y = 160, y + 30
            draw.text((x, y), word, "black", font)
            rows.append(
                (word, *(1000 * np.array(draw.textbbox((x, y), word, font)) // (_PAGE * 2)).astype(int).tolist())
            )
            x += font.getlength(word + " ")
    return image, {
        name: {str(n): row[i] for n, row in enumerate(rows)} for i, name in enumerate(("text", "x", "y", "x2", "y2"))
    }
