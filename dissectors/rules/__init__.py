"""The rules. Each module declares its rules beside the checks that apply them."""
