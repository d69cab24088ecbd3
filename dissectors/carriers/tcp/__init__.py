"""TCP as it is captured: resent, reordered, with holes."""
