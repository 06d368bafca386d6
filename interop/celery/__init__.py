"""Unmodified Celery, whose workers choose their prefetch by the broker's name."""
