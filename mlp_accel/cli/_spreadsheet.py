"""Keeps users' text in a CSV file from running as a spreadsheet formula."""

import re

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# For identifiers, which must stay joinable: a sign or @ matters only before a call or a link,
# so "+44 20 7946 0000" and "@name" do not match.
EXECUTABLE_FORMULA_PATTERN = r"(?s)^\s*(=|[-+@].*([|!]|[A-Za-z]\w*\s*\())"


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would parse `text` as a formula, but not a number."""
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r")) and text.strip("+-")
    return f"'{text}" if is_formula and not _NUMBER.fullmatch(text) else text
