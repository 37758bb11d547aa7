"""Lowerings that mean the same in more than one dialect."""
