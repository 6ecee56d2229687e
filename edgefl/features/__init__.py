"""Frozen features that suit the data, under a last layer that is solved for. None of this needs torch."""

from edgefl.features.choice import Layout, automatic_program, encoder_program
