"""The data types that all other packages share. Nothing here does input or output."""
