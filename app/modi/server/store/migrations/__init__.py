"""Alembic's environment, and one file for each change to the schema."""
