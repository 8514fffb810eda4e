"""One HTML page for a run or a comparison, with no script, network or Paddle."""

from palm.analysis.report.page import write_report
from palm.analysis.report.reporter import Reporter

__all__ = ["Reporter", "write_report"]
