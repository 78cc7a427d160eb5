"""Turns bytes into a grid of cells, whatever their format."""
