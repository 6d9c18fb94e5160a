from dataclasses import dataclass
from datetime import date

from pydantic import BaseModel, Field

import fc_agent


@dataclass
class Customer:
    deliveries: dict[int, date]


class Reply(BaseModel):
    message: str
    days_late: int = Field(ge=0)


@fc_agent.tool(read_only=True)
def delivery_date(order: int, context: fc_agent.ToolContext[Customer]) -> date | None:
    """When one of this customer's orders will arrive."""
    return context.deps.deliveries.get(order)


result = fc_agent.run(
    "Order 7 was due on 2 May 2030. Where is it?",
    settings={"profile": "bare", "system_prompt": "You are a shop's support agent."},
    tools=[delivery_date],
    deps=Customer({7: date(2030, 5, 4)}),
    output_type=Reply,
)
print(result.output.message if result.output else f"No answer: {result.stop_reason}")
