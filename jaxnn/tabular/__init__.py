"""Pure functions from a table and options to one fitted `Model`, and from that to predictions."""
