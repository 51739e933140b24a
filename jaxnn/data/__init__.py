"""Rows from arrays, files and loaders: their statistics, their scaling and their order."""
