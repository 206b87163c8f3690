"""Holds each key to its quotas, across replicas."""
