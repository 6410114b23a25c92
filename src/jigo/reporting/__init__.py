"""The HTML report of a fit."""

from jigo.reporting.page import report

__all__ = ["report"]
