"""One module a format, and the one table that lists them. dataset.py says what a format has to do."""

from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.folders import Folders
from daliload.sources.formats.objects import Objects
from daliload.sources.formats.tables.described import DescribedFolder
from daliload.sources.formats.tables.files import ArrowTables, TextTables
from daliload.sources.formats.tables.hub import HubDataset, SavedDataset
from daliload.sources.formats.tfrecord import TFRecords
from daliload.sources.formats.webdataset import WebDataset

# In a folder that holds files of several formats, the first wins: img2dataset puts Parquet files beside its tars.
FORMATS: tuple[type[Dataset], ...] = (
    WebDataset,
    TFRecords,
    ArrowTables,
    TextTables,
    SavedDataset,
    DescribedFolder,
    Folders,
    HubDataset,
    Objects,
)
