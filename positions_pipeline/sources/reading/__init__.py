"""Turns a grid of cells into typed rows with the pipeline's column names."""
