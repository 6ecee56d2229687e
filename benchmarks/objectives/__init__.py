"""The example jobs on public data as published, each scored by its usual protocol."""
