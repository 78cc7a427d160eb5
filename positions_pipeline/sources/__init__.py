"""Gets a delivery from a file, an HTTP server or a database, and reads a table out of it."""
