"""What `inspect` shows, as a table, as JSON and as a page."""
