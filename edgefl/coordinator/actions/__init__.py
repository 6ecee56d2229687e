"""What an operator does to a run from outside. Needs only the base install."""

from edgefl.coordinator.actions.base import Directives
from edgefl.coordinator.actions.log import ActionLog
