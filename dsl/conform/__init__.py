"""Checks that every backend gives what the language promises, on arguments made from a kernel's signature."""

from dslc.conform.report import Outcome, Report
from dslc.conform.suite import assert_conforms, survey

__all__ = ["Outcome", "Report", "assert_conforms", "survey"]
