"""Changing and evaluating finished graphs."""
