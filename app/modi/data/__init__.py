"""Prompts and records: reading their files, collecting answers, and scoring those."""
