"""One module a format, and the one table that lists them. `Dataset` says what a format has to do."""

from daliload.base.errors import check_choice
from daliload.sources.formats.episodes.lerobot import LeRobot
from daliload.sources.formats.episodes.packed import PackedEpisodes
from daliload.sources.formats.episodes.rlds import Rlds
from daliload.sources.formats.folders import Folders
from daliload.sources.formats.label_maps import LabelMaps
from daliload.sources.formats.objects import HubDataset, Objects
from daliload.sources.formats.own import Format, reader_of
from daliload.sources.formats.packed_rows import PackedRows
from daliload.sources.formats.tables import Tables
from daliload.sources.formats.tfrecord import TFRecords
from daliload.sources.formats.voc import Voc
from daliload.sources.formats.webdataset import WebDataset
from daliload.sources.formats.yolo import Yolo
from daliload.sources.indexing.dataset import Dataset

# Where several fit, the earlier one is the data: img2dataset puts Parquet files beside its tars.
FORMATS: tuple[type[Dataset], ...] = (
    HubDataset,
    Objects,
    LeRobot,
    Yolo,
    Voc,
    LabelMaps,
    WebDataset,
    PackedRows,
    PackedEpisodes,
    TFRecords,
    Rlds,
    Tables,
    Folders,
)


def asked_for(setting: str | type) -> type[Dataset] | None:
    """The format that `Source.format` names. None leaves it to the data."""
    if isinstance(setting, type) and issubclass(setting, Format):
        return reader_of(setting)
    if isinstance(setting, type) and setting in FORMATS:
        return setting
    by_name = {format.name: format for format in FORMATS if format.can_be_asked_for}
    check_choice("format", setting, ["auto", *by_name])
    return by_name.get(str(setting))
