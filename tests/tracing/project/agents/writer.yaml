prompt: You are writer.
