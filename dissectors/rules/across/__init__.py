"""The rules that compare one frame with another, by subject. `rules.tracker` runs them."""
