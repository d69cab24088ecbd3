"""`view`: the three-pane browser."""
