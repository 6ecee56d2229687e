"""What an operator does to a run from outside. Needs only the base install."""

from edgefl.runs.actions.base import Directives
from edgefl.runs.actions.log import ActionLog
