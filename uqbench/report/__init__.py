"""Turns a run into its folder: tables, figures and pages. Needs no data, model or torch."""

from uqbench.report.publishing import publish

__all__ = ["publish"]
