import retinue

app = retinue.App()


@app.tool(effect="read")
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"It is 23 degrees and sunny in {city}."


@app.tool(effect="read")
def read_log(ship: str) -> str:
    """Read the log of a ship."""
    days = (f"Day {day}: the crew mended the sails, and the wind stayed in the west." for day in range(1, 301))
    return "\n".join([f"The captain of the {ship} is Ingrid Dahl.", *days, "The log is signed by Captain Ingrid Dahl."])


app.model_agent(
    "archivist",
    prompt="Call read_log once. When you have its result, give the answer in one sentence.",
    tools=[read_log],
    ask_user=False,
)
app.model_agent("talker", prompt="Answer in one sentence.", ask_user=False)
app.mission(
    {"goalTemplate": "Who is the captain of the ship Petrel? Read its log.", "plannerConfig": {"style": "qa"}},
    name="captain",
)
