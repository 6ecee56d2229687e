"""Matching feature columns by name, so that their order may differ between files and devices."""

from collections.abc import Sequence
from dataclasses import replace

from edgefl_broker.errors import TellableError
from edgefl_broker.protocol.notes import Code
from edgefl_device.data.faults import note
from edgefl_device.data.names import listed, name_key
from edgefl_device.data.samples import Samples


def reorder_columns(samples: Samples, columns: Sequence[str]) -> Samples:
    """The samples with `columns` as their channels. Where either side has no names, they stay as they are."""
    if not columns or not samples.columns or samples.columns == tuple(columns):
        return samples
    position = {name_key(name): index for index, name in enumerate(samples.columns)}
    if absent := [name for name in columns if name_key(name) not in position]:
        cure = "Rename its columns, or name in the job's data.features those that all the data has."
        if samples.rate and absent[0].endswith(" Hz"):
            cure = "Set data.sample_rate and data.shape, so that all sound has one rate and number of channels."
        raise TellableError(
            f"The data lacks the feature column {listed(absent)}; it has {listed(samples.columns)}. {cure}"
        )
    order = [position.pop(name_key(name)) for name in columns]
    if position:
        extra = [samples.columns[index] for index in position.values()]
        words = f"Left out the column {listed(extra)}, which the model does not take."
        note(Code.COLUMNS_LEFT_OUT, words, len(extra), column=extra[0])
    values = samples.values if order == list(range(len(samples.columns))) else samples.values.take(order, axis=1)
    return replace(samples, values=values, columns=tuple(columns))


def reorder_targets(samples: Samples, outputs: Sequence[str]) -> Samples:
    """The samples with `outputs` as their targets, matched by name."""
    if samples.classes == tuple(outputs):
        return samples
    position = {name_key(name): index for index, name in enumerate(samples.classes)}
    if any(name_key(name) not in position for name in outputs):
        raise TellableError(
            f"The data's targets are {listed(samples.classes)}, not {listed(outputs)}. Set data.target."
        )
    assert samples.answers is not None
    steps = len(samples.classes) // samples.answers.shape[1]  # of a forecast that is taken from its log
    order = [position[name_key(name)] for name in outputs[: len(outputs) // steps]]
    return replace(samples, answers=samples.answers[:, order], classes=tuple(outputs))
