"""One HTML page for a run or a comparison, with no script, network or Paddle."""

from palm.tools.report.page import write_report
from palm.tools.report.reporter import Reporter

__all__ = ["Reporter", "write_report"]
