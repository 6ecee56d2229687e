"""What secure aggregation and differential privacy cost. docs/privacy.md has the figures."""
