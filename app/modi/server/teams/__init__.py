"""What a service with a database does for its keys: quotas, records, reports and capture."""
