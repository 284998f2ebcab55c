"""Which images belong to another's sample: `1.depth.png` to `1.jpg`, but not `cat.1.jpg` to `cat.jpg`.

The setting `companions` decides, and else the name. A count never chooses between two readings: where the files do not
look as their names say, they are refused.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from daliload.base.errors import DataError, spelt
from daliload.sources.pairing.members import Member, Sample
from daliload.sources.request import Request

_MARK = re.compile(r"[._-](?=[^/]*$)")


class _Namesake(NamedTuple):
    """A key that is another's, and then a mark and a word: `1_mask` beside `1`."""

    key: str
    owner: str
    mark: str
    word: str
    member: Member  # its first

    @property
    def ending(self) -> str:
        return f"{self.mark}{self.word}.{self.member.name.extension}".lower()


class Companions:
    """With `each_alone`, as in class folders, an image is a sample unless it is named like a map.

    Otherwise, as in a tar, KEY.name.ext is KEY's.
    """

    def __init__(
        self, request: Request, samples: Mapping[str, Sample], complete: Callable[[Sample], bool], *, each_alone: bool
    ) -> None:
        self._request = request
        self._samples = samples
        self._complete = complete
        self._each_alone = each_alone
        self._by_name_alone: dict[str, list[_Namesake]] = defaultdict(list)  # what only its name decides, by ending

    def owners(self) -> dict[str, str]:
        """For each key that is no sample of its own, the key of the sample that it belongs to."""
        owners = {namesake.key: namesake.owner for namesake in self._namesakes() if self._belongs(namesake)}
        if self._by_name_alone:
            images = sum(sample.members[0].is_medium for key, sample in self._samples.items() if key not in owners)
            for ending, namesakes in self._by_name_alone.items():
                if self._is_doubtful(namesakes, images):
                    raise doubt(namesakes[-1].member, ending)
        for key in owners:  # An owner may itself belong to another.
            while owners[key] in owners and owners[owners[key]] != key:
                owners[key] = owners[owners[key]]
        return owners

    def _namesakes(self) -> Iterator[_Namesake]:
        # `1.depth.png` may also belong to `1.color.jpg`.
        photo = re.compile(rf"(.*)[._-](?:{self._request.conventions.photos})", re.IGNORECASE)
        keys = {named[1]: key for key in self._samples if (named := photo.fullmatch(key))}
        keys |= {key: key for key in self._samples}
        # A packed set may have keys that end in _depth, so in a tar only a dot counts.
        any_mark = self._each_alone or self._request.source.companions
        for key, sample in self._samples.items():
            for mark in reversed(list(_MARK.finditer(key))):
                owner = keys.get(key[: mark.start()], key)
                if owner != key and (any_mark or mark[0] == "."):
                    yield _Namesake(key, owner, mark[0], key[mark.end() :], sample.members[0])
                    break

    def _belongs(self, namesake: _Namesake) -> bool:
        sample = self._samples[namesake.key]
        owner = self._samples[namesake.owner]
        is_a_word = namesake.word[:1].isalpha()
        if namesake.mark == "." and not self._complete(sample):
            return namesake.key == f"{namesake.owner}.{namesake.word}" or self._complete(owner)
        if not namesake.member.is_medium or self._has_several_fields(sample):
            return False  # `Track 2.0.jpg` with `Track 2.0.cls`
        if self._request.source.companions is not None:
            return is_declared(self._request, namesake.member)
        if not self._each_alone:
            return is_a_word or len(owner.members) > 1
        is_map = self._request.is_map(namesake.word)
        if is_map or is_a_word or namesake.mark == ".":
            self._by_name_alone[namesake.ending].append(namesake)
        return is_map

    def _has_several_fields(self, sample: Sample) -> bool:
        """Several files, that is. One PNG may fit both the image and the label map."""
        own = range(self._request.field_count)
        members = {choice.member for number, choice in sample.chosen.items() if number in own}
        return len(members) + sum(number in own for number in sample.pages) > 1

    def _is_doubtful(self, namesakes: list[_Namesake], images: int) -> bool:
        """Whether the files of one ending look unlike what their name says."""
        last = namesakes[-1]
        count = len(namesakes)
        if self._request.is_map(last.word):
            return count <= images / 2  # A real map accompanies most photos.
        if count == 1 and last.mark != "." and images > 2:
            return False  # `test_in_the_garden.png` merely begins as `test.jpg` does.
        other_type = last.member.name.extension != self._samples[last.owner].members[0].name.extension
        common = count > 1 and count > images / 3
        return other_type or common


def is_declared(request: Request, member: Member) -> bool:
    return member.path.lower().endswith(tuple(ending.lower() for ending in request.source.companions or ()))


def doubt(member: Member, ending: str) -> DataError:
    return DataError(
        f"Images such as {member.path} may be samples, or masks or copies of those that they are named after. If they "
        f"are no samples, pass {spelt('storage.companions', [ending])}; and else {spelt('storage.companions', [])}."
    )
