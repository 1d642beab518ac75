"""Watching an installation from outside Celery: its metrics, and the doctor's checks."""
