"""Matching feature columns by name, so that their order may differ between files and devices."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.names import listed, name_key
from edgefl_device.data.samples import Samples

log = logging.getLogger("edgefl")


def reorder_columns(samples: Samples, columns: Sequence[str]) -> Samples:
    """The samples with `columns` as their channels. Where either side has no names, they stay as they are."""
    if not columns or not samples.columns or samples.columns == tuple(columns):
        return samples
    position = {name_key(name): index for index, name in enumerate(samples.columns)}
    if absent := [name for name in columns if name_key(name) not in position]:
        raise EdgeflError(
            f"The data lacks the feature column {listed(absent)}; it has {listed(samples.columns)}. "
            "Rename its columns, or name in the job's data.features those that all the data has."
        )
    order = [position.pop(name_key(name)) for name in columns]
    if position:
        extra = [samples.columns[index] for index in position.values()]
        log.warning("Left out the column %s, which the model does not take.", listed(extra))
    values = samples.values if order == list(range(len(samples.columns))) else samples.values.take(order, axis=1)
    return replace(samples, values=values, columns=tuple(columns))
