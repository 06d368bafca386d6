"""Runs real clients and peers against Arneb. See README.md."""
