"""The console: a web page and an HTTP API, served by one more client of the public API."""
