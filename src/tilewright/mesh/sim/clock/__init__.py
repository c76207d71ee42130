"""The event engine: a program is assembled to bytecode, and a compiled loop runs every processor of every core."""
