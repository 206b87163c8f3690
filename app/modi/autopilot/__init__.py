"""Autopilot: samples the traffic, labels it, learns a router for each workload, and guards its promise."""
