import fc_agent


@fc_agent.tool(read_only=True)
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}."


print(fc_agent.run("Do I need an umbrella in Oslo?", tools=[weather]).text)
