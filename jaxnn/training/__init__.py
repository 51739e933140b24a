"""Everything with effects: reading data, running epochs, showing progress, checkpoints."""
