"""The run folder, as the coordinator writes it."""
