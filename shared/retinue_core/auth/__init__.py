"""Who somebody is, and what needs a person's consent."""
