"""From rows to samples, and from samples to a training and a validation part."""
