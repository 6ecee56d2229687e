"""Ways to deal one data set to the devices of a simulated fleet."""

from edgefl.simulation.splits.split import Split, split_samples
