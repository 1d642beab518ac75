"""Closing a period: its movements, and the export of its entries."""
