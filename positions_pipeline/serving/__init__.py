"""Reads published data for users and programs, and refuses date ranges that have gaps."""
