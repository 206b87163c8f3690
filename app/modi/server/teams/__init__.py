"""What outlives a request in a service with a database: quotas, records and their upkeep."""
