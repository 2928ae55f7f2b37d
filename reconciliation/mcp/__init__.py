"""`POST /mcp`: the actions and effects as tools of the Model Context Protocol."""
