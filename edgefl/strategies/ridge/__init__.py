"""Ridge regression on frozen features, from sums that add up to the pooled ones however the data is spread.

Fanì et al., 2024: "Accelerating Heterogeneous Federated Learning with Closed-form Classifiers" (Fed3R).
"""

from edgefl.strategies.ridge.private import PrivateRidge
from edgefl.strategies.ridge.strategy import Ridge
