"""Run the user's own agents by replay: recorded results are fed back in order."""
