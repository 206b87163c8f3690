"""What a service with a database does for its keys: records, reports, and running autopilot."""
