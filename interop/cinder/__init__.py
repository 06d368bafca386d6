"""Unmodified OpenStack Cinder, as an application on the broker."""
