"""Tell people of requests: on the inbox subject, by signed webhooks and in Slack."""
