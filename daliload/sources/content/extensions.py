"""What a file's name says of its content."""

import re
from typing import Any

IMAGE_EXTENSIONS = (
    *("jpg", "jpeg", "png", "webp", "bmp", "tif", "tiff", "gif", "jp2", "ppm", "pgm", "avif"),
    *("jfif", "jpe", "mpo", "jif", "jfi", "pjpeg", "pjp", "apng", "pbm", "pnm", "dib", "j2k", "jpx"),
)
VIDEO_EXTENSIONS = ("mp4", "mov", "mkv", "webm", "avi", "m4v")
FRAMES = "frames"  # the extension that a folder of frames is given
UNREADABLE_VIDEOS = ("mpg", "mpeg", "ts", "mts", "m2ts", "flv", "wmv", "ogv", "3gp", "m3u8")
# Image formats that neither DALI nor Pillow decodes as they are.
UNREADABLE_IMAGES = {
    **dict.fromkeys(("heic", "heif", "hif"), "HEIC"),
    **dict.fromkeys(("dng", "cr2", "cr3", "nef", "arw", "orf", "raf", "rw2"), "camera RAW"),
    **dict.fromkeys(("dcm", "dicom"), "DICOM"),
    "jxl": "JPEG XL",
    "exr": "OpenEXR",
    **{extension: extension.upper() for extension in ("svg", "pdf", "eps", "psd", "tga", "ico", "hdr", "qoi")},
}
# Each with the command that unpacks it.
ARCHIVES = {
    "zip": "unzip FILE",
    "7z": "7z x FILE",
    "rar": "unrar x FILE",
    **dict.fromkeys(("tar", "tgz", "tar.gz", "tbz2", "txz"), "mkdir NAME && tar xf NAME.tar -C NAME"),
    "bz2": "bunzip2 FILE",
    "xz": "unxz FILE",
    "zst": "unzstd FILE",
    "lz4": "lz4 -d FILE",
}
TABLE_EXTENSIONS = ("csv", "tsv", "jsonl", "ndjson", "parquet", "arrow")

_LONGEST_EXTENSION = 12
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")
# The folders of an archiver, of Windows, and of a NAS, which keeps its thumbnails and deleted files in them
_SYSTEM_FOLDERS = frozenset(
    (
        *("__macosx", "$recycle.bin", "system volume information", "lost+found"),
        *("@eadir", "@tmp", "#recycle", "#snapshot", "@recycle", "@recently-snapshot"),
        *("@__thumb", ".@__thumb", "~snapshot"),
    )
)
_PAPERWORK = re.compile(r"(readme|licen[cs]e|copying|notice|changelog)\b.*\.(txt|md|rst)", re.IGNORECASE)
# What tools write beside data to describe it, and code.
_DESCRIPTIONS = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation|_success|(md5|sha\d+)sums?)(\.\w+)?"
    r"|(manifest|_info|dataset_infos?|dataset_dict|state|features|sizes|wids-meta|\d+_stats)\.json|.*\.labels\.txt"
    r"|.*\.(md|rst|idx|index|lock|log|md5|sha\d+|crc|py|pyc|ipynb|sh|ya?ml|toml|cff|bib)",
    re.IGNORECASE,
)


def extension_of(path: str) -> str:
    """In lower case, and with the one before a final `.gz`."""
    start, dot, extension = path[-30:].lower().rpartition("/")[2].rpartition(".")
    if not dot or len(extension) > _LONGEST_EXTENSION:
        return ""
    if extension == "gz" and "." in start and (inner := extension_of(start)):
        return f"{inner}.gz"
    return extension


def is_image(path: str) -> bool:
    return extension_of(path).removesuffix(".gz") in IMAGE_EXTENSIONS


def is_video(path: str) -> bool:
    return extension_of(path) in VIDEO_EXTENSIONS


def natural(name: str) -> list[Any]:
    """Sorts 2 before 10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d{1,100})", name))]


def is_hidden(path: str) -> bool:
    """Also what an archiver, a file manager or a NAS leaves behind."""
    names = path.lower().split("/")
    if names[-1].startswith(".") or names[-1] in _SYSTEM_FILES:
        return True
    if path.startswith("/"):  # The user has named the folders above, and may well read from a snapshot.
        return names[-1] in _SYSTEM_FOLDERS
    return not _SYSTEM_FOLDERS.isdisjoint(names)


def is_paperwork(path: str) -> bool:
    """A README or a licence."""
    return bool(_PAPERWORK.fullmatch(path.rpartition("/")[2].removesuffix(".gz")))


def is_description(path: str) -> bool:
    return bool(_DESCRIPTIONS.fullmatch(path.rpartition("/")[2])) or is_paperwork(path)
