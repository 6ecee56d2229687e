"""Measuring a compiled job on the board itself, with the base install."""
