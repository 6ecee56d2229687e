"""From rows of text to a log of numbers."""
