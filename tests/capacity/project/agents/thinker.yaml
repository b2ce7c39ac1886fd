prompt: Think.
