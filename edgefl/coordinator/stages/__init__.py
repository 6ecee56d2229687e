"""The parts of a round, a file each. `loop.py` has their order."""
