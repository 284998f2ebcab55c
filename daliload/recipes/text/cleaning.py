"""What open_clip does to a caption before it is tokenized."""

import html
import string

CLEANINGS = ("whitespace", "whitespace_underscore", "lower", "canonicalize")
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


def cleaned(text: str, cleaning: str) -> str:
    text = _repaired(text)
    if cleaning in ("whitespace_underscore", "canonicalize"):
        text = text.replace("_", " ")
    if cleaning == "canonicalize":
        text = text.translate(_WITHOUT_PUNCTUATION)
    if cleaning in ("lower", "canonicalize"):
        text = text.lower()
    return " ".join(text.split())


def _repaired(text: str) -> str:
    """Without mojibake, and without HTML's entities, which the web often has escaped twice."""
    if text.isascii() and text.isprintable() and "&" not in text:
        return text  # ftfy would take longer than the tokenizer to find that.
    import ftfy

    return html.unescape(html.unescape(ftfy.fix_text(text)))
