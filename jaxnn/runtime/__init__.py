"""Devices, processes and compiling."""
