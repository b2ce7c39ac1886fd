"""Shows a session as it runs, and puts its requests to the person at the terminal."""
