"""Tools to look inside a network."""
