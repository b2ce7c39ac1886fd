prompt: You are strict.
ask_user: {timeout: 100ms, on_timeout: fail}
