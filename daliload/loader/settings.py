"""A loader's settings, checked, with the defaults that depend on one another filled in."""

from dataclasses import dataclass
from typing import Any

from daliload.base.config import plain
from daliload.base.errors import check_choice, check_count, check_flags, check_fraction, check_seconds, spelt
from daliload.base.parallel.cluster import ENGINES
from daliload.pipeline.decoder import Decoder

_WINDOW = 32


@dataclass(kw_only=True)
class Settings:
    """`Loader` explains these. Those of type `Any` are given as None for their default."""

    batch_size: int
    shuffle: Any
    seed: int
    shuffle_window: Any
    lanes: int
    epoch_size: int | None
    drop_last: Any
    repeats: int
    device: Any
    num_workers: int | None
    num_threads: int | None
    rank: int | None
    world_size: int | None
    reader: str
    on_error: Any
    max_error_rate: float
    with_info: bool
    decoder: Any
    engine: str
    ray_options: Any
    timeout: float
    exclude: Any
    fixed_epoch: bool
    evaluation: bool
    as_tuple: Any
    whole_batches: bool  # for a subclass that cannot take batches with rows left out

    def __post_init__(self) -> None:
        self.drop_last_is_given = self.drop_last is not None
        self.window_is_given = self.shuffle_window is not None
        check_flags(evaluation=self.evaluation)
        if self.shuffle is None:
            self.shuffle = not self.evaluation
        if self.evaluation:
            self._fit_to_evaluation()
        self._fill_in_defaults()
        self._check_choices()
        self._check_counts()
        self.shuffle = bool(self.shuffle)
        self.drop_last = bool(self.drop_last)

    def _fit_to_evaluation(self) -> None:
        are_set = {
            "shuffle": self.shuffle,
            "drop_last": self.drop_last,
            "epoch_size": self.epoch_size,
            "repeats": self.repeats != 1,
        }
        for name, is_set in are_set.items():
            if is_set:
                raise ValueError(f"An evaluation gives each sample once, in the stored order. Leave out {spelt(name)}.")
        check_count("lanes", self.lanes)
        self.lanes = 1  # Several would interleave their samples.
        self.fixed_epoch = True

    def _fill_in_defaults(self) -> None:
        is_dalis_reader = self.reader == "dali"
        defaults: dict[str, Any] = {
            "on_error": "raise" if is_dalis_reader else "skip",
            "shuffle_window": 1 if is_dalis_reader else _WINDOW,
            "drop_last": self.shuffle,
            "decoder": Decoder(),
            "ray_options": {},
            "as_tuple": None,
        }
        for name, default in defaults.items():
            value = getattr(self, name)
            setattr(self, name, default if value is None else plain(value))

    def _check_choices(self) -> None:
        check_choice("reader", self.reader, ("indexed", "dali"))
        check_choice("on_error", self.on_error, ("skip", "raise"))
        check_choice("engine", self.engine, ENGINES)
        check_flags(
            shuffle=self.shuffle, drop_last=self.drop_last, with_info=self.with_info, fixed_epoch=self.fixed_epoch
        )
        check_fraction("max_error_rate", self.max_error_rate)
        check_seconds("timeout", self.timeout)
        if not isinstance(self.decoder, Decoder):
            raise ValueError(f"decoder must be a daliload.Decoder, not {self.decoder!r}.")
        if self.as_tuple is not None and not (isinstance(self.as_tuple, list | tuple) and self.as_tuple):
            raise ValueError(f"as_tuple must list keys of the batch, as in {spelt('as_tuple', ['image', 'label'])}.")

    def _check_counts(self) -> None:
        """Each has a least value."""
        required = {"batch_size": 1, "shuffle_window": 1, "lanes": 1, "repeats": 1, "seed": -(2**63)}
        optional = {"epoch_size": 1, "num_threads": 1, "num_workers": 1 if self.engine == "ray" else 0}
        for name, least in (required | optional).items():
            value = getattr(self, name)
            if name in required or value is not None:
                check_count(name, value, least)
                setattr(self, name, int(value))

    @property
    def skip(self) -> bool:
        return self.on_error == "skip"

    @property
    def forks(self) -> bool:
        return self.engine == "processes" and self.num_workers != 0

    @property
    def exact(self) -> bool:
        """Whether an epoch is to count each sample once, and so no stand-in and no padding."""
        return not self.shuffle and not self.drop_last

    @property
    def leaves_out(self) -> bool:
        return self.exact and not self.whole_batches
