"""The studies behind docs/reference/results.md. Each module prints its tables: `python -m benchmarks.studies NAME`."""
