"""A server on the official Python SDK: `python_server.py ERA [PORT]`.

With the era `inline` it refuses `initialize`, as a server of only 2026-07-28 does.
"""

import sys
from typing import Annotated

from mcp import MCPError
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field


async def refuse_handshake(context, call_next):
    if context.method == "initialize":
        raise MCPError(code=-32601, message="no handshake here")
    return await call_next(context)


server = MCPServer("python", middleware=[refuse_handshake] if sys.argv[1] == "inline" else [])


class Name(BaseModel):
    name: str


class Point(BaseModel):
    x: int


def ask_name():
    return Elicit("Who is there?", Name)


@server.tool()
def greet(who: Annotated[Name, Resolve(ask_name)]) -> str:
    return f"hello {who.name}"


@server.tool()
def shift(point: Point, region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> Point:
    return Point(x=point.x + len(region))


@server.tool()
async def touch(context: Context) -> str:
    await context.report_progress(1, 2)
    await context.notify_resource_updated("note://one")
    return (context.headers or {}).get("x-key", "no header")


@server.resource("note://one")
def note() -> str:
    return "a note"


if len(sys.argv) > 2:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()
