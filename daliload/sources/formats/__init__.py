"""One module a format, and the one table that lists them. dataset.py says what a format has to do."""

from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.folders import Folders
from daliload.sources.formats.objects import Objects
from daliload.sources.formats.paired import Paired
from daliload.sources.formats.tables import HubDataset, Tables
from daliload.sources.formats.tfrecord import TFRecords
from daliload.sources.formats.webdataset import WebDataset

FORMATS: dict[str, type[Dataset]] = {
    "webdataset": WebDataset,
    "tfrecord": TFRecords,
    "table": Tables,
    "folders": Folders,
    "paired": Paired,
    "datasets": HubDataset,
    "objects": Objects,
}
