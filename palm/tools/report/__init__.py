"""One HTML page for runs, a comparison or a study, with no script, network or Paddle."""

from palm.tools.report.details import Reporter
from palm.tools.report.page import write_report

__all__ = ["Reporter", "write_report"]
