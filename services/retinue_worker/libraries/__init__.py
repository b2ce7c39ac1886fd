"""What the engines share that run another library's agent loop by replay."""
