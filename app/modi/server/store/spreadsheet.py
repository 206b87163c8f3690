"""A usage report as CSV."""

import csv
import io
import re

from modi.server.store.views import Usage

# Where a spreadsheet could begin a cell and take it for a formula; in many countries it splits at `;`.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])")


def usage_as_csv(usage: Usage) -> str:
    """An apostrophe keeps a client's `user` from being run as a formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*usage.by, *usage.total])
    for row in usage.rows:
        writer.writerow(
            _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell for cell in row.values()
        )
    return text.getvalue()
