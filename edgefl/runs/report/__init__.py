"""report.html: one offline page of charts about a run."""

from edgefl.runs.report.page import write_report
