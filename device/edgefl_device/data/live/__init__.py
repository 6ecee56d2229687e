"""Data that goes on arriving. docs/reference/live.md describes it."""
