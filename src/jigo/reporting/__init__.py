"""A fit as one page to read and to pass on."""

from jigo.reporting.page import report

__all__ = ["report"]
