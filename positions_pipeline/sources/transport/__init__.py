"""Gets a feed's bytes: from files, an HTTP server or a database."""
