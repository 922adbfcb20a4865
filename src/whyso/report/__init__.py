"""A self-contained HTML report: global importance, and the attribution, reason and contrast of selected inputs."""

from whyso.report.page import write_report

__all__ = ["write_report"]
