"""When every file is copied, those that no field reads need a sample too. WebDataset's rule gives them one."""

from collections import defaultdict

from daliload.sources.content.extensions import ARCHIVES, UNREADABLE_IMAGES, UNREADABLE_VIDEOS, is_image, is_video
from daliload.sources.pairing.members import Sample, before_dots

_UNREADABLE = {*ARCHIVES, *UNREADABLE_IMAGES, *UNREADABLE_VIDEOS}


def regrouped(samples: dict[str, Sample], *, each_alone: bool) -> dict[str, Sample]:
    """Joins the samples whose keys agree up to their first dot, where those are the parts of one."""
    groups = defaultdict(list)
    for key in samples:
        groups[before_dots(key)].append(key)
    names = set()
    if groups and not (each_alone and any(map(_has_medium, samples.values()))):
        # What follows the dot in every group is a member's name, as in KEY.left.jpg and KEY.right.jpg.
        usual = set.intersection(*({key[len(short) + 1 :] for key in keys} for short, keys in groups.items()))
        names = {name for name in usual if name[:1].isalpha()}
    joined = {}
    for short, keys in groups.items():
        parts = {key: samples[key] for key in keys}
        if keys != [short] and _are_parts(short, parts, names):
            joined[short] = _joined(list(parts.values()))
        else:
            joined |= parts
    return joined


def worth_copying(samples: dict[str, Sample], *, loose: bool) -> dict[str, Sample]:
    """Among images, a sample without one counts only if it has files such as the others have. Notes are no sample."""
    if loose:
        samples = _without_stray_videos(samples)
    with_media = [sample for sample in samples.values() if _has_medium(sample)]
    if len(with_media) == len(samples):
        return samples
    if loose and with_media:
        usual = {(member.folder, member.name.extension) for sample in with_media for member in sample.members}
    else:
        usual = {(member.folder, member.name.extension) for sample in samples.values() for member in sample.members}
    return {key: sample for key, sample in samples.items() if _has_medium(sample) or _is_like(sample, usual)}


def _without_stray_videos(samples: dict[str, Sample]) -> dict[str, Sample]:
    """Among photos that stand alone, a video that stands alone is for another recipe."""
    alone = {key: sample.members[0].path for key, sample in samples.items() if len(sample.members) == 1}
    if not any(map(is_image, alone.values())):
        return samples
    return {key: sample for key, sample in samples.items() if not is_video(alone.get(key, ""))}


def _is_like(sample: Sample, usual: set[tuple[str, str]]) -> bool:
    if any(member.name.extension in _UNREADABLE for member in sample.members):
        return False
    return any((member.folder, member.name.extension) in usual for member in sample.members)


def _has_medium(sample: Sample) -> bool:
    return any(member.is_medium for member in sample.members)


def _are_parts(short: str, samples: dict[str, Sample], names: set[str]) -> bool:
    """`cat.jpg` and `cat.1.jpg` are two samples. `doc.0.png` and `doc.1.png` beside `doc.json` are one."""
    if not any(map(_has_medium, samples.values())):
        extensions = {frozenset(member.name.extension for member in sample.members) for sample in samples.values()}
        return len(extensions) > 1 or any(key[len(short) + 1 :] in names for key in samples)
    if short in samples and not _has_medium(samples[short]):
        return True
    if short in samples and any(member.name.stem != short for member in samples[short].members):
        return all(key[len(short) + 1 :].isdecimal() for key in samples if key != short)  # It has taken some pages.
    return all(key[len(short) + 1 :] in names for key in samples)


def _joined(samples: list[Sample]) -> Sample:
    joined = Sample()
    for sample in samples:
        joined.members += sample.members
        joined.chosen = sample.chosen | joined.chosen
    return joined
