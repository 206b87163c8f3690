"""The database and its migrations. `rows`, `views` and `spreadsheet` do not load SQLAlchemy."""
