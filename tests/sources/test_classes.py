"""A run has one list of classes."""

import datasets
import pytest
import torch

import daliload
from daliload import DataError, Mixture, Part, Source
from tests.builders import labels, load, picture, put, read, small, warnings, with_stand_ins


def folders(root, *names):
    return put(root, [f"{name}/1.jpg" for name in names])


def cells(root, *values, header="image,label"):
    rows = "".join(f'1.jpg,"{value}"\n' for value in values)
    return put(root, {"1.jpg": None, "a.csv": f"{header}\n{rows}"}) / "a.csv"


def test_a_mixtures_parts_share_their_classes(tmp_path):
    features = datasets.Features(
        {"image": datasets.Value("binary"), "label": datasets.ClassLabel(names=["owl", "cat"])}
    )
    declared = datasets.Dataset.from_dict(
        {
            "image": [picture()] * 2,
            "label": [0, 1],
        },
        features,
    )
    sources = folders(tmp_path / "a", "cat", "dog"), folders(tmp_path / "b", "dog", "fox"), declared
    with load(Mixture([Part(source) for source in sources]), epoch_size=24, batch_size=24) as loader:
        (batch,) = loader
        found = {
            (key.split("/")[-key.startswith("dataset")], loader.classes[n])
            for key, n in zip(batch["__key__"], batch["label"], strict=True)
        }
    assert loader.classes == ["cat", "dog", "fox", "owl"]
    assert found == {("cat", "cat"), ("dog", "dog"), ("fox", "fox"), ("0", "owl"), ("1", "cat")}


def test_parts_may_not_be_given_other_orders(tmp_path):
    parts = [Part(Source(folders(tmp_path, "a", "b"), classes=list(order))) for order in ("ab", "ba")]
    with pytest.raises(ValueError, match="different classes"):
        load(Mixture(parts), epoch_size=8)


def test_a_run_keeps_its_classes_when_its_parts_change(tmp_path):
    first, second = folders(tmp_path / "a", "cat", "dog"), folders(tmp_path / "b", "dog", "fox")
    before = load(Mixture([Part(first, name="a"), Part(second, name="b")]), epoch_size=8)
    with pytest.raises(ValueError, match="other classes"):
        load(Mixture([Part(second, name="b")]), epoch_size=8).continue_from(before.state_dict())
    after = load(Mixture([Part(Source(second, classes=before.classes), name="b")]), epoch_size=8)
    after.continue_from(before.state_dict())
    assert set(next(iter(after))["label"].tolist()) == {1, 2}


def test_train_gives_its_classes_to_the_validation_source(cli, tmp_path, monkeypatch):
    from daliload.training.loop import Trainer

    seen = []
    monkeypatch.setattr(
        Trainer, "run", lambda _, validation, config: seen.extend(next(iter(validation["val"]))["label"])
    )
    folders(tmp_path / "photos", "ant", "bee", "cat"), folders(tmp_path / "checked", "ant", "cat")
    settings = "loader.batch_size=2", "recipe.size=32", "loader.num_workers=0", "loader.device=cpu"
    assert cli("train", "loader.source=photos", "val.source=checked", *settings)[0] == 0
    assert seen == [0, 2]


@pytest.mark.parametrize("numbers", [range(12), [1, 2, 10], [7, 3]])
def test_folders_that_are_all_numbers_are_those_numbers(tmp_path, numbers):
    found = read(folders(tmp_path, *numbers))
    assert found["label"].tolist() == [int(key.partition("/")[0]) for key in found["__key__"]]


def test_an_old_state_on_renumbered_folders_resumes_with_a_warning(tmp_path, caplog):
    loader = load(folders(tmp_path, *range(12)))
    state = loader.state_dict()
    loader.load_state_dict(state)
    assert not warnings(caplog)
    state["fingerprint"]["shards"] = state["fingerprint"]["shards"].replace('"classes"', '"unknown"')
    loader.load_state_dict(state)
    assert "numbered these classes otherwise" in warnings(caplog)


def test_a_folder_of_other_files_is_no_class(tmp_path):
    assert labels(put(folders(tmp_path, "cat", "dog"), {"annotations/notes.txt": "checked"})) == [0, 1]


@pytest.mark.parametrize("known", [("cat", "dog"), ("0.0", "1.0")])
@pytest.mark.parametrize("mark", ["", "#N/A", "NaN", "-", "NULL"])
def test_a_missing_label_is_no_class(tmp_path, known, mark):
    found = with_stand_ins(cells(tmp_path, *known, mark), max_error_rate=0.5)
    assert (found["label"][:2].tolist(), found["__filler__"].tolist()) == ([0, 1], [False, False, True])


def test_a_negative_number_is_no_label(tmp_path):
    with pytest.raises(DataError, match="-1 is negative"):
        labels(cells(tmp_path, 1, -1))
    assert labels(Source(cells(tmp_path, 1, -1), classes=[-1, 1])) == [1, 0]
    features = datasets.Features({"image": datasets.Value("binary"), "label": datasets.ClassLabel(names=["a", "b"])})
    assert labels(datasets.Dataset.from_dict({"image": [picture()] * 2, "label": [1, -1]}, features)) == [1, -100]


@pytest.mark.parametrize("both", ["a b", "a,b", "a; b", "a|b", "['a', 'b']"])
@pytest.mark.parametrize("names", ["ab", "01"])
def test_several_labels_need_multi_label(tmp_path, tokenizer, both, names):
    values = [value.translate(str.maketrans("ab", names)) for value in ("b", "a", both)]
    sentences = daliload.preset("bert_classification", tokenizer=tokenizer, multi_label=True)
    with pytest.raises(DataError, match="multi_label=True"):
        load(path := cells(tmp_path / "photos", *values))
    assert labels(path, small(multi_label=True)) == [[0, 1], [1, 0], [1, 1]]
    assert labels(cells(tmp_path / "texts", *values, header="text,labels"), sentences) == [[0, 1], [1, 0], [1, 1]]


def test_lists_of_labels_are_smoothed_and_may_be_empty():
    items = [(picture(), own) for own in ([2, 0], [], [1])]
    found = read(items, small(multi_label=True, label_smoothing=0.2, num_classes=3), on_error="raise")
    assert found["label"].tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]
    torch.testing.assert_close(found["target"], found["label"] * 0.8 + 0.1)


def test_vectors_arrays_and_names_with_spaces(tmp_path):
    several = small(multi_label=True)
    assert labels([(picture(), own) for own in ([0, 1, 1], [1, 0, 0])], several) == [[0, 1, 1], [1, 0, 0]]
    assert load(cells(tmp_path, "['big cat' 'dog']", "['dog']"), several, batch_size=1).classes == ["big cat", "dog"]
    with pytest.raises(DataError, match="may be one label or several"):
        load(path := cells(tmp_path, "Science Fiction", "Drama"), several)
    assert labels(path, small(multi_label=",")) == [[0, 1], [1, 0]]


def test_a_pattern_and_a_doubled_folder_have_the_training_splits_numbers(tmp_path):
    folders(tmp_path / "a", "train/cat", "train/dog", "val/dog", "val/emu")
    assert labels(tmp_path / "a/val/*/*.jpg") == [1, 2]
    assert labels(
        Source(folders(tmp_path / "b", "train/train/cat", "train/train/dog", "test/test/dog"), split="test")
    ) == [1]


def test_numbered_folders_beside_named_ones_need_classes(tmp_path):
    parts = [Part(folders(tmp_path / "a", "00", "01")), Part(folders(tmp_path / "b", "cat", "dog"))]
    with pytest.raises(DataError, match="are numbers, and those of"):
        load(Mixture(parts), epoch_size=8)


def test_an_offset_and_the_classes_that_it_gave_agree(tmp_path):
    classes = load(Source(folders(tmp_path, 1, 2, 3), label_offset=-1), batch_size=1).classes
    assert labels(Source(tmp_path, label_offset=-1, classes=classes)) == [0, 1, 2]


def test_an_accent_is_the_same_in_either_unicode_form(tmp_path):
    assert labels(cells(tmp_path, "caf\xe9", "cafe\u0301", "tea")) == [0, 0, 1]
