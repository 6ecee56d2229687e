"""What every layer may use: wording, the cache folder, optional imports and users' code."""
