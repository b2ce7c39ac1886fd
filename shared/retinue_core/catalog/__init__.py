"""What is deployed, and the briefs that are checked against it."""
