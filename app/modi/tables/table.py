"""A table of named columns, and what the user says about it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from modi.errors import InputError
from modi.tables.values import as_number, as_text, column_key

NO_COLUMN = "none"
MAX_LISTED_COLUMNS = 30


@dataclass(frozen=True)
class Layout:
    """How to read a table where it leaves that open."""

    columns: Mapping[str, str] = field(default_factory=dict)  # By role. `none` says that no column has it.
    header: Sequence[str] = ()  # The names of the columns, for a file that has no header.
    sheet: str | None = None

    @classmethod
    def parse(
        cls, columns: Sequence[str] | None, roles: Collection[str], header: str | None, sheet: str | None
    ) -> "Layout":
        """From the command line's `ROLE=NAME` and `NAME,NAME`."""
        named: dict[str, str] = {}
        for given in columns or ():
            role, _, name = given.partition("=")
            if column_key(role) not in roles or not name.strip():
                raise InputError(f"--column takes ROLE=NAME, not {given!r}; the roles are {', '.join(roles)}")
            if named.setdefault(column_key(role), name) != name:
                raise InputError(f"--column names two columns for {role}")
        return cls(named, header.split(",") if header else (), sheet)

    def only(self, *roles: str) -> "Layout":
        return replace(self, columns={role: name for role, name in self.columns.items() if role in roles})


@dataclass(frozen=True, slots=True)
class Row:
    place: str  # For messages: "scores.csv, line 7".
    values: dict[str, Any]  # By `column_key`. Empty cells are left out; JSON values keep their types.

    def get(self, column: str | None) -> Any:
        return None if column is None else self.values.get(column_key(column))

    def text(self, column: str | None) -> str:
        return as_text(self.get(column))

    def number(self, column: str) -> float | None:
        return as_number(self.get(column), f"{self.place}, column {column}")


@dataclass(frozen=True)
class Table:
    name: str
    # As written. One without a name is "column 3", and two of one name are "x (1)" and "x (2)".
    columns: list[str]
    rows: list[Row]
    layout: Layout = field(default_factory=Layout)
    warnings: Sequence[str] = ()  # About the sheets and rows that were left out.

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {column_key(column): column for column in self.columns}

    def find(self, *names: str) -> str | None:
        """The column that has the first of these names, if there is one."""
        for key in map(column_key, names):
            if key in self._by_key:
                return self._by_key[key]
            if twin := self._by_key.get(f"{key}_(2)"):
                raise InputError(
                    f"{self.name}: two columns are named {key!r}; rename one, or name one as {twin!r}"
                )
        return None

    def column_for(self, role: str, *names: str) -> str | None:
        """The column that the user gave this role, or else the first of these that has no other."""
        if (given := self.layout.columns.get(role)) is None:
            taken = set(map(column_key, self.layout.columns.values()))
            return self.find(*(name for name in names if column_key(name) not in taken))
        if (column := self.find(given)) is None and column_key(given) != NO_COLUMN:
            raise self.ask(role, f"has no column {given!r}")
        return column

    def ask(self, role: str, problem: str, other_ways: str = "", choices: Sequence[str] = ()) -> InputError:
        """The error that lists the columns, and says how to name the one for this role."""
        listed = ", ".join(column[:60] for column in self.columns[:MAX_LISTED_COLUMNS])
        more = ", ..." if len(self.columns) > MAX_LISTED_COLUMNS else ""
        return InputError(
            f"{self.name} {problem}; its columns are: {listed}{more}. "
            f"Name one with --column {role}=NAME{other_ways}",
            option=f"columns.{role}",
            choices=list(choices or self.columns)[:1000],
        )
