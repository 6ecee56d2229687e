"""The coordinator's side of secure aggregation and differential privacy. docs/privacy.md says what they guarantee."""

from edgefl.privacy.compatibility import check_privacy, privacy_capabilities
from edgefl.privacy.run import Privacy
from edgefl.privacy.scale import private_scale
