"""Sessions and operations over time: the one model behind `flow` and `stats`."""
