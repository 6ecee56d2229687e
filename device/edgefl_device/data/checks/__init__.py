"""Data that reads without a fault, and still may not mean what it seems to."""
