"""The protocol and the rules, described from their declarations: for `explain`, and for the pages under docs/."""
