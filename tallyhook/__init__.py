"""Tallyhook."""
