import sys
from pathlib import Path

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def read(file_path: str) -> str:
    """Read a file."""
    return Path(file_path).read_text()


model = ChatOpenAI(model="bench", base_url=sys.argv[1], api_key="none", streaming=True).bind_tools([read])
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([read]))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")
graph.compile().invoke({"messages": [("user", "Go.")]}, {"recursion_limit": 100_000})
