"""The default learner on public data, with jobs that name only their objective, data and split."""
