"""Lay out --help: plain text, with a command's own options ahead of the shared ones."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand


class Command(TyperCommand):
    """Typer groups options only in its boxed layout, which leaves no room at 80 columns."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None)
                sections[title or f"{parameter.param_type_name.title()}s"].append(record)
        for title in sorted(sections, key=lambda it: (it != "Arguments", it != "Options")):
            with formatter.section(title):
                formatter.write_dl(sections[title], col_max=24)
