"""The loaders whose selections and states releases have saved in fixtures/selection1 and fixtures/release4."""

import numpy as np

import daliload

WHERE = [("score", ">", 1)]
SAMPLES_PER_SHARD = 8


class Tokens(daliload.Recipe):
    fields = {"ids": daliload.Field("ids")}
    capacity = 9

    def lengths_key(self):
        return "as stored"

    def lengths(self, samples):
        return np.array([len(ids) for ids in samples.arrays("ids")])

    def plan(self, samples, random):
        return {"ids": samples.joined("ids", samples.arrays("ids"), self.capacity, -1)}


def photos():
    return daliload.preset("classification", size=16)


def shapes():
    return daliload.preset("diffusion", size=16, step=4, group_size=4)


# Each has its recipe, and the settings of its source.
CASES = {
    "where": (photos, {"where": WHERE}),
    "keys": (photos, {"keys": ["03", "09", "10", "22"]}),
    "packing": (Tokens, {}),
    "where and packing": (Tokens, {"where": WHERE}),
    "buckets": (shapes, {}),
    "where, buckets and a column of weights": (shapes, {"where": WHERE, "weights": "score"}),
    "where and balanced classes": (photos, {"where": WHERE, "weights": "balanced"}),
    "a dict of weights": (photos, {"weights": {0: 0.5, 2: 3}}),
    "where and an array of weights": (photos, {"where": WHERE, "weights": np.arange(24) / 10}),
}


def loader_of(name, path):
    recipe, settings = CASES[name]
    source = daliload.Source(path, samples_per_shard=SAMPLES_PER_SHARD, **settings)
    return daliload.Loader(source, recipe(), batch_size=2, seed=3, num_workers=0, device="cpu", with_info=True)


def of_packed_frames(path):
    recipe = daliload.preset("video_classification", frames=2, stride=1, size=8, dtype="uint8")
    source = daliload.Source(path, where=WHERE)
    return daliload.Loader(source, recipe, batch_size=2, seed=3, num_workers=0, device="cpu", with_info=True)


def two_epochs(loader):
    return [batch["__key__"] for batch in [*loader, *loader]]
