"""The MCP server, through which an agent starts workers and reads what they found."""
