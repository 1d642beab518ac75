"""Delivering messages, by kind of destination."""
