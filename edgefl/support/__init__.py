"""What every layer may use: wording, stored tags, optional imports and users' code."""
