"""From a table as people have it to the numbers that a network reads."""
