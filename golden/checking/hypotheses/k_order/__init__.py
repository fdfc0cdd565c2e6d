"""Faults in the loop over K: which k are multiplied, and with which."""
