"""The Celery app, the scheduler, and the work of each lane."""
