"""Records as text, JSON and tables."""
