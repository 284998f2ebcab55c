"""Text tokenizers, however the user names them."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import listed, require

_CONFIG = "tokenizer_config.json"
LONGEST_TEXT = 1 << 20  # characters


def load_tokenizer(tokenizer: Any) -> tokenizers.Tokenizer:
    """A private copy, without padding or truncation, from a file, a folder, a model name or a tokenizer object."""
    # Workers are the parallelism here, and the library's own threads do not survive their fork.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    if isinstance(tokenizer, str | os.PathLike):
        loaded = _from_name(os.fspath(tokenizer))
    elif isinstance(backend := getattr(tokenizer, "backend_tokenizer", tokenizer), tokenizers.Tokenizer):
        loaded = tokenizers.Tokenizer.from_str(backend.to_str())
    else:
        raise ValueError(
            "tokenizer must be the path of a tokenizer.json, a Hugging Face model name, a tokenizers.Tokenizer "
            f"or a fast tokenizer of transformers, not {tokenizer!r}."
        )
    loaded.no_padding()
    loaded.no_truncation()
    return loaded


def pad_tokens(tokenizer: Any, *, needed: bool = False) -> list[str]:
    """The one that a tokenizer declares, if it does. SigLIP has a `<pad>`, and pads with `</s>`.

    If it is `needed`, a Hub that cannot be reached is an error.
    """
    if not isinstance(tokenizer, str | os.PathLike):
        token = getattr(tokenizer, "pad_token", None) or (getattr(tokenizer, "padding", None) or {}).get("pad_token")
        return [str(token)] if token else []
    token = _config(os.fspath(tokenizer), needed=needed).get("pad_token")
    return [token["content"] if isinstance(token, dict) else token] if token else []


def declared_length(tokenizer: Any) -> int | None:
    """transformers writes a huge number for a tokenizer without a limit."""
    stored = isinstance(tokenizer, str | os.PathLike)
    length = (
        _config(os.fspath(tokenizer)).get("model_max_length") if stored else getattr(tokenizer, "model_max_length", 0)
    )
    return int(length) if length and length < 10**6 else None


def _config(name: str, *, needed: bool = False) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        path = own.with_name(_CONFIG) if (own := _local(name)) else Path(hf_hub_download(name, _CONFIG))
        return dict(json.loads(path.read_bytes()).items())
    except (FileNotFoundError, EntryNotFoundError) as error:
        if needed and isinstance(error, LocalEntryNotFoundError):
            raise ValueError(
                f"The {_CONFIG} of {name!r} cannot be fetched. Go online once, or pass pad_token."
            ) from None
        return {}
    except (ValueError, AttributeError) as error:
        raise ValueError(f"The {_CONFIG} of {name!r} cannot be read ({error}). Restore it, or delete it.") from None


def _local(name: str) -> Path | None:
    """None for a model's name."""
    path = Path(name).expanduser()
    path = path / "tokenizer.json" if path.is_dir() else path
    return path if path.exists() or path.suffix == ".json" or name.startswith(("/", ".", "~")) else None


def _from_name(name: str) -> tokenizers.Tokenizer:
    try:
        if path := _whole_file(name):
            return tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig"))
        return _from_vocabulary(name)
    except Exception as error:  # The libraries raise bare Exceptions.
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"tokenizer={name!r} cannot be loaded ({cause}). "
            "Give the path of a tokenizer.json, or the folder or the name of a Hugging Face model."
        ) from None


def _whole_file(name: str) -> Path | None:
    """Its tokenizer.json. None for an older model, which has only its vocabulary and its merges."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    if path := _local(name):
        is_an_older_folder = Path(name).expanduser().is_dir() and not path.exists() and any(path.parent.glob("vocab.*"))
        return None if is_an_older_folder else path
    try:
        return Path(hf_hub_download(name, "tokenizer.json"))
    except EntryNotFoundError:
        return None


def _from_vocabulary(name: str) -> tokenizers.Tokenizer:
    """Only transformers knows how each family of models uses such files. Without any config, they are RoBERTa's."""
    transformers = require("transformers", "hf", "A tokenizer without a tokenizer.json")
    folder = Path(name).expanduser()
    kind = transformers.AutoTokenizer
    if folder.is_dir() and not any((folder / file).exists() for file in (_CONFIG, "config.json")):
        vocabulary = json.loads((folder / "vocab.json").read_bytes()) if (folder / "vocab.json").exists() else {}
        if not {"<s>", "</s>"} <= vocabulary.keys():
            raise ValueError(f"it has no {_CONFIG} that says which kind it is")
        kind = transformers.RobertaTokenizerFast
    loaded = kind.from_pretrained(str(folder) if folder.is_dir() else name, trust_remote_code=False)
    return tokenizers.Tokenizer.from_str(loaded.backend_tokenizer.to_str())


def ids_of(tokenizer: tokenizers.Tokenizer, tokens: Sequence[str], purpose: str) -> Array:
    ids = [tokenizer.token_to_id(token) for token in tokens]
    if missing := [token for token, found in zip(tokens, ids, strict=True) if found is None]:
        raise ValueError(f"The tokenizer lacks {listed(missing, 4)}, {purpose}. Use one that has them.")
    return np.array(ids, np.int64)


def special_id(tokenizer: tokenizers.Tokenizer, *spellings: str) -> int:
    """The id of a token that BERT's and RoBERTa's families spell differently."""
    for spelling in spellings:
        if (found := tokenizer.token_to_id(spelling)) is not None:
            return int(found)
    raise ValueError(f"The tokenizer has no {' or '.join(spellings)} token, which this recipe needs. Use one that has.")


def clipped(tokenizer: tokenizers.Tokenizer, texts: Sequence[str], count: int) -> list[str]:
    """The texts without ends that lie far beyond their first `count` tokens, and would only take time and memory."""

    def clip(text: str) -> str:
        size = least
        while len(text) > 2 * size:
            if size >= LONGEST_TEXT or len(tokenizer.encode(text[:size], add_special_tokens=False)) >= count:
                return text[: 2 * size]
            size *= 4
        return text

    least = 16 * count + 1000
    return [text if len(text) <= 2 * least else clip(text) for text in texts]


def encode(tokenizer: tokenizers.Tokenizer, texts: Sequence[Any]) -> Ragged:
    return Ragged.of([found.ids for found in tokenizer.encode_batch_fast(texts)])
