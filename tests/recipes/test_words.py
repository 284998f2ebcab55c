import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daliload.recipes.text.tokenizer import load_tokenizer
from daliload.recipes.text.words import Words

PIECES = [
    " ",
    " ",
    " ",
    "traffic",
    "Tráffic",
    "light",
    "hot dog",
    "a",
    "red",
    "\t",
    "\x00",
    "\u0301",
    "\xa0",
    "漢",
    "Σ",
    ",",
    "[SEP]",
    "v0=1",
]


@pytest.fixture(scope="module", params=["google-bert/bert-base-uncased", "FacebookAI/roberta-base", None])
def pair(request, tokenizer):
    loaded = load_tokenizer(request.param or tokenizer)
    loaded.add_tokens(["traffic light", "hot dog a"])
    return loaded, Words(loaded)


@settings(max_examples=300)
@given(
    st.lists(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=8).map("".join), min_size=1, max_size=4)
)
def test_remembered_words_give_the_ids_of_the_whole_text(pair, texts):
    tokenizer, words = pair
    assert [row.tolist() for row in words.encode(texts).rows()] == [
        tokenizer.encode(text, add_special_tokens=False).ids for text in texts
    ]
