"""The metrics of an installation, measured outside Celery."""
