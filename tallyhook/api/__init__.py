"""The private API."""
