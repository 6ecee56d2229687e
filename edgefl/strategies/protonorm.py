"""ProtoNorm: "Heterogeneous Federated Learning with Prototype Alignment and Upscaling", arXiv 2507.04310."""

from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat

import edgefl_kernels as kernels
from edgefl.strategies.fedproto import FedProto
from edgefl_device.support.payloads import Floats


@dataclass(frozen=True)
class ProtoNorm(FedProto):
    """FedProto, with the prototypes pushed as far apart as they can go on a sphere, then scaled up."""

    scale: PositiveFloat | None = None  # γ; by default 3.5·√width, which is the paper's 80 at width 512

    def targets(self, means: Floats) -> Floats:
        known, targets = ~np.isnan(means[:, 0]), means.copy()
        targets[known] = (self.scale or 3.5 * np.sqrt(means.shape[1])) * kernels.align_prototypes(means[known])
        return targets
