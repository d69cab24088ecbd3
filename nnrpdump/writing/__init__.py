"""Capture files, written."""
