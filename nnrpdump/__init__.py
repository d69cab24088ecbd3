"""A protocol analyser for NNRP."""
