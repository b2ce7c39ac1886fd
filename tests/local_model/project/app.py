import retinue

app = retinue.App()


@app.tool(effect="read")
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"It is 23 degrees and sunny in {city}."
