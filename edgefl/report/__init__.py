"""report.html: one offline page of charts about a run."""

from edgefl.report.page import write_report

__all__ = ["write_report"]
