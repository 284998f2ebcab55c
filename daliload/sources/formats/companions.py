"""Which images belong to another's sample: `1.depth.png` to `1.jpg`, but not `cat.1.jpg` to `cat.jpg`.

The setting `companions` decides, and else the name. A count never chooses between two readings: where the files do not
look as their names say, they are refused.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping

from daliload.base.errors import DataError, spelt
from daliload.sources.locating.naming import Member, Sample
from daliload.sources.request import Request

_CUT = re.compile(r"[._-](?=[^/]*$)")


def owners(
    request: Request, samples: Mapping[str, Sample], complete: Callable[[Sample], bool], *, each_alone: bool
) -> dict[str, str]:
    """For each key that is no sample of its own, the key of the sample that it belongs to.

    With `each_alone`, as in class folders, any other image is a sample. Otherwise, as in a tar, KEY.name.ext is KEY's.
    """
    photo = re.compile(rf"(.*)[._-](?:{request.conventions.photos})", re.IGNORECASE)
    bases = {named[1]: key for key in samples if (named := photo.fullmatch(key))} | {key: key for key in samples}
    found, endings, doubts = dict[str, str](), Counter[str](), {}
    for key, sample in samples.items():
        # A packed set may have keys that end in _depth, so in a tar only a dot counts.
        cuts = [cut.start() for cut in _CUT.finditer(key) if each_alone or cut[0] == "." or request.source.companions]
        if (cut := next((cut for cut in cuts[::-1] if bases.get(key[:cut], key) != key), None)) is None:
            continue
        owner, mark, word, first = bases[key[:cut]], key[cut], key[cut + 1 :], sample.members[0]
        ending, is_map = f"{key[cut:]}.{first.name.extension}".lower(), request.is_map(word)
        if mark == "." and not complete(sample):
            found |= {key: owner} if owner == key[:cut] or complete(samples[owner]) else {}
        elif not first.is_image or sum(number < request.own for number in (*sample.found, *sample.pages)) > 1:
            continue  # `Track 2.0.jpg` with `Track 2.0.cls`
        elif request.source.companions is not None:
            found |= {key: owner} if is_declared(request, first) else {}
        elif not each_alone:
            found |= {key: owner} if word[:1].isalpha() or len(samples[owner].members) > 1 else {}
        elif is_map or mark == "." or word[:1].isalpha():
            found |= {key: owner} if is_map else {}
            endings[ending] += 1
            doubts[ending] = first, is_map, first.name.extension != samples[owner].members[0].name.extension
    images = sum(sample.members[0].is_image for key, sample in samples.items() if key not in found)
    for ending, (member, is_map, other_type) in doubts.items():
        count = endings[ending]
        if 2 * count <= images if is_map else other_type or (count > 1 and 3 * count > images):
            raise doubt(member, ending)
    for key in found:
        while found[key] in found and found[found[key]] != key:
            found[key] = found[found[key]]
    return found


def is_declared(request: Request, member: Member) -> bool:
    return member.path.lower().endswith(tuple(ending.lower() for ending in request.source.companions or ()))


def doubt(member: Member, ending: str) -> DataError:
    return DataError(
        f"Images such as {member.path} may be samples, or masks or copies of those that they are named after. If they "
        f"are no samples, pass {spelt('storage.companions', [ending])}; and else {spelt('storage.companions', [])}."
    )
