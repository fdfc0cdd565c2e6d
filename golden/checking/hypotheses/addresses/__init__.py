"""Faults in which an argument is read from the wrong places in memory."""
