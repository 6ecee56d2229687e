"""Reading a run folder: its records, result, status and report."""
