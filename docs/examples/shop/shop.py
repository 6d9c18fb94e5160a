import fc_agent

SETTINGS = {"tools": ["refund"], "permissions.allow": ["refund"], "temperature": 0}
refunded: list[int] = []


@fc_agent.tool
def refund(order: int) -> str:
    """Refund an order, by its number."""
    refunded.append(order)
    return f"Order {order} is refunded: 25 euros."


class Shop(fc_agent.Plugin):
    instructions = "Today you answer the customers of a shop."
    tools = (refund,)


def help_customer(request: str, folder, cassette=None) -> str:
    return fc_agent.run(request, folder, settings=SETTINGS, plugins=[Shop()], cassette=cassette).text
