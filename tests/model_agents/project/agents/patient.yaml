prompt: You are patient.
ask_user.timeout: 100ms
