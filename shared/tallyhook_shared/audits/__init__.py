"""Comparing the saved orders with the platform's."""
