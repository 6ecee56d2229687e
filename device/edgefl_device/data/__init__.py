"""One reader for every kind of local data. docs/reference/data.md describes the formats."""

from edgefl_device.data.classes import agree_classes, class_key, relabel
from edgefl_device.data.columns import reorder_columns
from edgefl_device.data.formats.npz import write_npz
from edgefl_device.data.reader import has_test_part, read_parts, read_samples
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.steps.array_jobs import from_arrays
from edgefl_device.data.steps.trained import TrainedSet
from edgefl_device.data.steps.validation import hold_out
