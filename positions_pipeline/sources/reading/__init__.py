"""Turns a grid of cells into typed rows under our column names."""
