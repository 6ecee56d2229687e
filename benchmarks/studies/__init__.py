"""The studies behind docs/results.md. Each module prints its tables: `python -m benchmarks.studies NAME`."""
