"""The vocabulary that every other package shares. Nothing here does input or output."""
