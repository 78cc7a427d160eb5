"""Hands published days to people and programs, and refuses those that are not whole."""
